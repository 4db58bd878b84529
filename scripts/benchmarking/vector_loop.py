"""The speed of a whole run on a trivial vectorised simulator, with its logs and checkpoints."""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import dqn_cli
from benchmarking.work import Options

SIMULATOR = f"{Path(__file__).parents[2] / 'examples' / 'walkers.py'}:Walkers"
COPIES, STEPS = 1_024, 1_024_000


def vector_loop(options: Options) -> None:
    """Whole runs on 1,024 copies of examples/walkers.py, with one update for each step of the simulator."""
    learner = {"update_every": COPIES, "target_every": 16 * COPIES}
    config: dict[str, object] = {"env": {"id": SIMULATOR, "num_envs": COPIES}, "learner": learner, "eval": {"every": 0}}
    config |= {"device": options.device, "steps": 4 * COPIES if options.is_short else STEPS}
    speeds = []
    for _ in range(options.rounds):
        with TemporaryDirectory() as folder:
            run = dqn_cli.train(config, Path(folder, "run"))
        speeds.append(run.steps / run.seconds)
    print(f"{COPIES:,} copies: {statistics.median(speeds):,.0f} steps/s ({min(speeds):,.0f}–{max(speeds):,.0f})\n")
