"""Ids that exist, but not in Gymnasium."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from dqn_cli.core.errors import InputError
from dqn_cli.envs.ids import find_registration

OLD_IDS = {"Maze-v0": SimpleNamespace(entry_point="mazes:Maze")}


@pytest.mark.parametrize("registry", [OLD_IDS, SimpleNamespace(env_specs=OLD_IDS)], ids=["0.26", "0.21"])
@pytest.mark.parametrize("env_id", ["Maze-v0", "json:Maze-v0", "./mazes.py:Maze-v0"])
def test_an_id_of_the_old_gym_is_named_as_that(monkeypatch, registry, env_id):
    Path("mazes.py").touch()
    monkeypatch.setitem(sys.modules, "gym", SimpleNamespace(envs=SimpleNamespace(registry=registry)))
    with pytest.raises(InputError, match="old package, gym"):
        find_registration(env_id)


@pytest.mark.parametrize("env_id", ["ALE/Joust-v5", "ALE/MazeCraze-v5", "WarlordsNoFrameskip-v4"])
def test_a_game_for_two_players_is_named_as_that(env_id):
    with pytest.raises(InputError, match="two players"):
        find_registration(env_id)


def test_code_that_needs_the_old_gym_is_named_as_that(monkeypatch):
    Path("mazes.py").write_text("import gym")
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(InputError, match="old package, gym"):
        find_registration("./mazes.py:Maze-v0")
