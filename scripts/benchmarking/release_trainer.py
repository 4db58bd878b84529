"""The loop of an earlier commit of this project, on one of its presets."""

import importlib
import io
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarking.work import RELEASE, Setting, Work


def unpack_release(folder: Path) -> None:
    command = ["git", "archive", RELEASE, "dqn_cli", "configs"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


class ReleaseTrainer:
    """It takes the name `dqn_cli` over in its process."""

    def __init__(self, work: Work, setting: Setting, device: str, warm_up_steps: int) -> None:
        assert work.preset, "the preset lies in the unpacked commit"
        sys.path.insert(0, str(work.preset.parents[1]))
        for name in [name for name in sys.modules if name.partition(".")[0] == "dqn_cli"]:
            del sys.modules[name]
        api, compute, build = map(
            importlib.import_module, ("dqn_cli", "dqn_cli.agent.compute", "dqn_cli.training.build")
        )
        config = api.load_config(work.preset, [f"env.id={work.env}", f"device={device}"])
        # The number of parameters matters only to an MLP.
        chosen = compute.choose_compute(config, 0)
        self.precision: str = chosen.precision
        self._loop = build.build_loop(config, chosen)
        self._loop.start()
        self.train(config.learner.learning_starts)

    def train(self, steps: int) -> int:
        loop = self._loop
        last_step, updates_before = loop.step + steps, loop.learner.updates
        while loop.step < last_step:
            loop.advance()
        return int(loop.learner.updates - updates_before)

    def close(self) -> None:
        self._loop.envs.close()
