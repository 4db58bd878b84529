"""Where the user's code is found, and which version of it runs."""

import hashlib
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, config_of, curves, names, sets

import dqn_cli
from dqn_cli import user_code
from dqn_cli.envs.factory import make_envs, probe_spec
from dqn_cli.runs.policy_file import read_policy

WALK = """
import gymnasium
from toy_envs import Counter
{imports}

class Walk(Counter):
    def __init__(self, late=False):
        super().__init__(length=1, reward=PAY)
        self.late = late

    def step(self, action):
        if self.late:
            from bonus import BONUS
            self.reward = PAY + BONUS
        return super().step(action)

class Tipped(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 10

gymnasium.register("Walk-v0", {entry_point})
"""
SHORT = (*QUICK, "steps=40", "device=cpu", "backend=eager", "eval={every: 20, episodes: 1}")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def walk(imports="from pay import PAY", entry_point="Walk"):
    return WALK.format(imports=imports, entry_point=entry_point)


def reward_of(env_id):
    config = config_of(f"env={env_id}").env
    probe_spec(config)
    with closing(make_envs(config, 1)) as envs:
        envs.reset([0])
        envs.send(np.array([0]))
        return envs.recv().rewards[0]


class Editor(dqn_cli.Callback):
    def __init__(self, files):
        self.files = files

    def on_episode_end(self, *_):
        write(self.files)


@pytest.fixture
def config():
    write({"walk.py": walk(), "pay.py": "PAY = 1", "bonus.py": "BONUS = 100"})
    env = "env={id: ./walk.py:Walk, wrappers: [./walk.py:Tipped], eval_kwargs: {late: true}}"
    return dqn_cli.load_config(None, [*SHORT, env])


def test_a_run_keeps_its_code_and_stores_its_hashes(config):
    hashes = {hashlib.sha256(path.read_bytes()).hexdigest() for path in Path().glob("*.py")}
    dqn_cli.train(config, "run", [Editor({"walk.py": "class Walk(", "pay.py": "PAY = 2", "bonus.py": "BONUS = 200"})])
    assert curves("run")["eval/return"] == [(20, 111), (40, 111)]
    assert set(read_policy(Path("run/last.safetensors")).code_hashes.values()) == hashes


def test_the_next_call_sees_an_edit_to_a_neighbour_and_mentions_it(config, capsys):
    dqn_cli.train(config, "run")
    write({"pay.py": "PAY = 2"})
    assert dqn_cli.evaluate("run", 1, trust_code=True).mean == 112
    assert names(capsys.readouterr().err, "pay.py hash")
    write({"bonus.py": "BONUS = 200"})
    dqn_cli.train(config, "again")
    assert curves("again")["eval/return"][-1] == (40, 212)


def test_a_call_made_while_the_snapshot_is_in_use_does_not_swap_it(config):
    with user_code.using_snapshot():
        write({"pay.py": "PAY = 2"})
        assert reward_of("./walk.py:Walk") == 1
    assert reward_of("./walk.py:Walk") == 2


def test_workers_run_the_code_that_the_trainer_read(config):
    write({"walk.py": "class Walk(", "pay.py": "PAY = 2", "bonus.py": "BONUS = 200"})
    with closing(make_envs(config.env.for_evaluation().model_copy(update={"workers": 1}), 1)) as envs:
        envs.reset([0])
        envs.send(np.array([0]))
        assert envs.recv().rewards.tolist() == [111]


def test_the_callers_own_import_gets_the_file_as_it_is_now(config):
    write({"bonus.py": "BONUS = 200"})
    assert __import__("bonus").BONUS == 200


@pytest.mark.parametrize(
    ("env_id", "files"),
    [
        ("./walk.py:Walk-v0", {"walk.py": walk(), "pay.py": "PAY = 3"}),
        ("./walk.py:Walk-v0", {"walk.py": walk(entry_point="'walk:Walk'"), "pay.py": "PAY = 3"}),
        (
            "./my-game/walk.v2.py:Walk",
            {"my-game/walk.v2.py": walk("from .pay import PAY"), "my-game/pay.py": "PAY = 3"},
        ),
        ("./a/b/walk.py:Walk", {"a/b/walk.py": walk("from ..pay import PAY"), "a/pay.py": "PAY = 3"}),
        (
            "./game/walk.py:Walk",
            {"game/walk.py": walk("from . import PAY"), "game/__init__.py": "PAY = 3\nfrom .walk import Walk"},
        ),
        (
            "./src/game/walk.py:Walk",
            {"src/game/walk.py": walk("from game import PAY"), "src/game/__init__.py": "PAY = 3"},
        ),
        ("./game/__init__.py:Walk", {"game/__init__.py": walk("from .pay import PAY"), "game/pay.py": "PAY = 3"}),
        ("game:Walk-v0", {"game/__init__.py": walk("from .pay import PAY"), "game/pay.py": "PAY = 3"}),
        ("game.walk:Walk", {"game/walk.py": walk("from game import pay\nPAY = pay.PAY"), "game/pay.py": "PAY = 3"}),
        ("walk:Walk-v0", {"walk.py": walk(), "pay.py": "PAY = 3"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_code_is_found_however_a_project_is_laid_out_and_edits_are_seen(env_id, files):
    write(files)
    assert reward_of(env_id) == 3
    write({name: text.replace("PAY = 3", "PAY = 4") for name, text in files.items()})
    assert reward_of(env_id) == 4


def test_files_that_share_an_id_or_a_neighbours_name_stay_apart():
    write({"a/walk.py": walk(), "a/pay.py": "PAY = 1", "b/walk.py": walk(), "b/pay.py": "PAY = 2"})
    write({"b/other.py": walk("PAY = 3")})
    files = ["a/walk", "b/walk", "b/other", "b/walk", "a/walk"]
    assert [reward_of(f"./{file}.py:Walk-v0") for file in files] == [1, 2, 3, 2, 1]


@pytest.mark.parametrize("env_id", ["./walk.py:Walk-v0", "walk:Walk-v0"])
def test_an_id_from_the_projects_folder_needs_trust_once_it_is_stored(dqn, env_id):
    write({"walk.py": walk("PAY = 3")})
    assert dqn("train", "--env", env_id, *sets(*SHORT)).status == 0
    assert "--trust-code" in dqn("eval").refusal
    assert dqn("eval", "--trust-code", "--json").json["mean"] == 3


def test_the_working_folder_is_not_searched_for_a_package_that_is_installed():
    write({"gymnasium/__init__.py": ""})
    probe_spec(config_of("env=gymnasium:CartPole-v1").env)
    assert str(Path.cwd()) not in sys.path


def test_a_wrong_id_lists_those_that_the_file_registers(dqn):
    write({"walk.py": walk("PAY = 3")})
    assert names(dqn("check", "--env", "./walk.py:Wlak-v0").refusal, "Wlak-v0 Walk-v0")
