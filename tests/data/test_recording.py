import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import sets
from logs import opened

import dqn_cli
from dqn_cli.config.loading import read_sources
from dqn_cli.core.errors import InputError, RunError
from dqn_cli.core.logs import Pieces
from dqn_cli.data.log import read_log
from dqn_cli.training.inputs import Prober

SPACES = {
    "nested": (Dict(b=Tuple([Discrete(3, start=-1), MultiBinary(2)]), a=Box(0, 1, (2, 2))), MultiDiscrete([2, 3])),
    "images": (Box(0, 255, (36, 36, 3), np.uint8), Discrete(3, start=5)),
    "continuous": (Box(-1, 1, (3,), np.float64), Box(-2, 3, (2,))),
}


class Noise(gymnasium.Env):
    """Episodes of 4 steps end, and those of 6 are cut off. It keeps what it has shown."""

    shown = None

    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps, self.length = 0, self.np_random.choice([4, 6])
        return self.show()

    def step(self, action):
        self.steps += 1
        observation, info = self.show()
        return observation, self.np_random.normal(), self.steps == self.length == 4, self.steps == 6, info

    def show(self):
        Noise.shown.append(self.observation_space.sample())
        return Noise.shown[-1], {"action_mask": np.arange(6) != self.steps % 6}


gymnasium.register("Noise-v0", Noise)


@pytest.fixture(autouse=True)
def _local_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    Noise.shown = []


@pytest.mark.parametrize("kind", SPACES)
def test_both_formats_hold_every_space_losslessly_and_train(kind):
    env = {"id": "Noise-v0", "kwargs": {"kind": kind}, "action_mask": kind == "nested"}

    def player(observation, mask=None):
        return SPACES[kind][1].sample() if mask is None else np.unravel_index(mask.argmax(), (2, 3))

    logs = []
    for out in ("log.npz", "store/mine/noise-v0"):
        Noise.shown = []
        recording = dqn_cli.record(player, out, 6, env=env, epsilon=1)
        config = (prober := Prober()).resolve(read_sources(None, [f"env={json.dumps(env)}", f"data.path={out}"]))
        logs.append(read_log(config, spec := prober.spec(config)))
        assert logs[-1].scores == pytest.approx(recording.returns) and logs[-1].steps == recording.steps
    assert logs[0].digest == logs[1].digest
    pieces = Pieces.joined(list(logs[0].pieces()))
    frames = np.delete(pieces.frames, np.cumsum(pieces.lengths + 1)[pieces.continues] - 1, axis=0)
    # The episode after each is begun, and dropped.
    originals = [spec.parts[0].pick(each).astype(spec.parts[0].dtype).tobytes() for each in Noise.shown]
    assert len(frames) == recording.steps + 6
    assert all(each.tobytes() in originals for each in spec.split(frames)[0])
    assert set(pieces.terminals[~pieces.continues]) == {True, False}
    assert minari.load_dataset("mine/noise-v0").total_episodes == 6
    small = {"steps": 16, "backend": "eager", "learner": {"batch_size": 4, "update_every": 8}}
    for name in ("log.npz", "mine/noise-v0"):
        assert dqn_cli.train(small | {"data": {"path": name}}).updates == 2
    shown = {"path": "log.npz", "use": "demonstrations", "first_updates": 2}
    assert dqn_cli.train(small | {"env": env, "data": shown, "eval": {"every": 0}}).updates >= 2


def test_a_dataset_from_minaris_own_collector_trains(dqn):
    """It is stored, because the collector needs JAX."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/minari", "store")
    name = "collected/cartpole-v0"
    assert opened(name)[2].scores == tuple(episode.rewards.sum() for episode in minari.load_dataset(name))
    assert dqn("train", "--steps", 100, *sets(f"data.path={name}"), "--json").json["updates"] == 26


def test_a_dataset_that_would_have_minari_run_code_or_is_damaged_is_refused(dqn, cartpole_run):
    dqn("record", "--checkpoint", cartpole_run, "--episodes", 1, "--out", "mine")
    Path("mine/data/main_data.hdf5").write_bytes(b"cut")
    assert "Minari cannot read" in dqn("check", *sets("data.path=mine")).refusal
    Path("mine/data/metadata.json").write_text('{"env_spec": "{}"}')
    assert "does not state its spaces" in dqn("check", *sets("data.path=mine")).refusal


def test_the_command_writes_d4rls_layout_and_never_over_a_log(dqn, cartpole_run):
    command = ("record", "--checkpoint", cartpole_run, "--episodes", 3, "--epsilon", 0.5, "--out")
    result, log = dqn(*command, "logs/a.npz", "--json").json, np.load("logs/a.npz")
    assert sorted(log) == ["actions", "next_observations", "observations", "rewards", "terminals", "timeouts"]
    assert {len(log[name]) for name in log} == {result["steps"]} == {sum(result["returns"])}
    assert log["terminals"].sum() == 3 and [path.name for path in Path("logs").iterdir()] == ["a.npz"]
    assert "exists already" in dqn(*command, "logs/a.npz").refusal
    assert "exists already" in dqn(*command, "logs").refusal
    assert "must end in .npz" in dqn(*command, "a.csv").refusal


def test_atari_frames_are_written_once(dqn, pong_run):
    dqn("record", "--checkpoint", pong_run, "--episodes", 2, "--out", "pong.npz")
    log = np.load("pong.npz")
    assert (log["observations"].shape, log["final_observations"].shape) == ((80, 84, 84), (2, 84, 84))
    config, _, read = opened("pong.npz", "env=ALE/Pong-v5")
    assert config.replay.compress and read.steps == 80 and read.packed_frame_bytes < 1_000


def push_left(observation):
    return 0


@pytest.mark.parametrize("out", ["log.npz", "log"])
def test_two_recordings_with_one_name_are_both_kept(out):
    def starts_another(observation):
        if not others:
            others.append(dqn_cli.record(push_left, out, 1, env="CartPole-v1"))
        return 1

    others = []
    with pytest.raises(RunError, match="log-2"):
        dqn_cli.record(starts_another, out, 2, env="CartPole-v1")
    assert [len(opened(name)[2].scores) for name in (out, out.replace("log", "log-2"))] == [1, 2]


FULL_DISK = """
import resource, sys, dqn_cli
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
for out in ("log.npz", "log"):
    try:
        dqn_cli.record(lambda observation: 0, out, 200, env="CartPole-v1")
    except Exception as error:
        print(error)
"""


@pytest.mark.posix
def test_a_full_disk_gives_one_message_and_leaves_nothing():
    ended = subprocess.run([sys.executable, "-B", "-c", FULL_DISK], capture_output=True, text=True, check=True)
    assert (ended.stdout.count(os.strerror(errno.EFBIG)), "Traceback" in ended.stderr) == (2, False)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("out", ["log.npz", "log"])
def test_sigterm_leaves_nothing_half_written(out, capsys):
    def player(observation):
        seen.append(observation)
        if len(seen) == 30:
            # With the default handler, the signal would end the tests.
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        return 0

    seen = []
    with pytest.raises(SystemExit) as stop:
        dqn_cli.record(player, out, 50, env="CartPole-v1")
    assert (stop.value.code, list(Path().iterdir())) == (128 + signal.SIGTERM, [])
    assert capsys.readouterr().err.count("was not written") == 1


def test_minari_lists_a_recording_under_its_namespace_and_recovers_its_environment():
    env = {"id": "CartPole-v1", "max_episode_steps": 7, "kwargs": {"sutton_barto_reward": True}}
    dqn_cli.record(push_left, "store/mine/poles/left-v1", 2, env=env)
    assert list(minari.list_local_datasets()) == ["mine/poles/left-v1"]
    assert "mine/poles" in minari.namespace.list_local_namespaces()
    recovered = minari.load_dataset("mine/poles/left-v1").recover_environment().spec
    assert (recovered.id, recovered.max_episode_steps, recovered.kwargs) == ("CartPole-v1", 7, env["kwargs"])
    assert opened("mine/poles/left-v1")[2].scores == (0, 0)


class Remote(Noise):
    def __init__(self, api_key, prices):
        super().__init__("continuous")


gymnasium.register("Remote-v0", f"{__name__}:Remote")


def test_a_recording_holds_no_secret_and_no_path(tmp_path):
    env = {"id": "Remote-v0", "kwargs": {"api_key": "abc123", "prices": str(tmp_path / "prices.csv")}}
    dqn_cli.record(lambda observation: [0, 0], "log", 1, env=env)
    content = b"".join(file.read_bytes() for file in Path("log/data").iterdir())
    assert (b"Remote-v0" in content, b"abc123" in content, tmp_path.name.encode() in content) == (True, False, False)


def test_a_dataset_with_an_env_spec_in_place_of_its_spaces_is_read_unless_it_names_new_code():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/minari", "store")
    name, file = "collected/cartpole-v0", Path("store/collected/cartpole-v0/data/metadata.json")
    expected = opened(name)[2].digest
    metadata = {key: value for key, value in json.loads(file.read_text()).items() if not key.endswith("_space")}
    file.write_text(json.dumps(metadata))
    assert opened(name)[2].digest == expected
    file.write_text(json.dumps(metadata).replace("gymnasium.envs.classic_control.cartpole", "elsewhere"))
    with pytest.raises(InputError, match="does not state its spaces"):
        opened(name)
