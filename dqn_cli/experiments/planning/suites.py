"""The standard sets of environments, each with the protocol under which its results are published."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from dqn_cli.config.budget import value_of
from dqn_cli.config.loading import stack
from dqn_cli.config.messages import did_you_mean
from dqn_cli.config.schema import Config
from dqn_cli.config.yaml_io import Layer, single_setting
from dqn_cli.core.errors import InputError

_ATARI_100K = """
    Alien Amidar Assault Asterix BankHeist BattleZone Boxing Breakout ChopperCommand CrazyClimber DemonAttack Freeway
    Frostbite Gopher Hero Jamesbond Kangaroo Krull KungFuMaster MsPacman Pong PrivateEye Qbert RoadRunner Seaquest
    UpNDown
"""
_REST_OF_ATARI_57 = """
    Asteroids Atlantis BeamRider Berzerk Bowling Centipede Defender DoubleDunk Enduro FishingDerby Gravitar IceHockey
    MontezumaRevenge NameThisGame Phoenix Pitfall Riverraid Robotank Skiing Solaris SpaceInvaders StarGunner Surround
    Tennis TimePilot Tutankham Venture VideoPinball WizardOfWor YarsRevenge Zaxxon
"""
# The weights by which Aitchison et al. (2023) estimate the median of all 57 games.
_ATARI_5 = {"BattleZone": 0.3820, "DoubleDunk": 0.0679, "NameThisGame": 0.3108, "Phoenix": 0.1241, "Qbert": 0.0805}
_ATARI_10 = {
    "Amidar": 0.0825,
    "BattleZone": 0.1888,
    "Bowling": 0.0559,
    "DoubleDunk": 0.0852,
    "Frostbite": 0.0691,
    "KungFuMaster": 0.0986,
    "NameThisGame": 0.1287,
    "Phoenix": 0.1643,
    "Qbert": 0.0592,
    "Riverraid": 0.0486,
}
# The budgets of RL Baselines3 Zoo.
_CONTROL = {"CartPole-v1": 50_000, "Acrobot-v1": 100_000, "MountainCar-v0": 120_000, "LunarLander-v3": 100_000}

_UNCHANGED: dict[str, Any] = {"env.frame_skip": None, "env.max_episode_steps": None, "eval.stop_at": None}
_STICKY = _UNCHANGED | {"env.frame_skip": 4, "env.max_episode_steps": 27_000, "env.sticky_actions": 0.25}


@dataclass(frozen=True)
class Suite:
    name: str
    description: str
    ids: Mapping[str, str]
    """Each environment's id, by its short name."""
    protocol: Mapping[str, Any]
    budgets: Mapping[str, int] = field(default_factory=dict)
    """Steps, by id. Without them the budget is the config's."""
    weights: Mapping[str, float] = field(default_factory=dict)
    package: str | None = None

    def environments(self, overrides: Layer) -> list[tuple[str, Layer]]:
        """The settings of each. They go over the config's, and only `overrides` go over them."""
        if self.package and not find_spec(self.package):
            raise InputError(f"--suite {self.name} needs a package. Install it with: pip install {self.package}")
        environments = []
        for name, env_id in self.ids.items():
            settings = {"env.id": env_id} | self._settings(env_id)
            layers = [single_setting(tuple(key.split(".")), settings[key], f"--suite {self.name}") for key in settings]
            environments.append((name, stack([*layers, overrides])))
        return environments

    def departures(self, configs: Iterable[Config]) -> list[str]:
        """The keys in which any of these runs leaves the protocol."""
        keys = []
        for config in configs:
            env = config.env
            for key, standard in self._settings(env.id).items():
                keys += [key] * (value_of(config, key) != standard)
            keys += ["time"] * bool(config.time and "steps" in self._settings(env.id))
            # Atari's arguments are all at their defaults when they are 0 or false.
            changes_game = any if "env.sticky_actions" in self.protocol else len
            keys += ["env.kwargs"] * bool(changes_game([*env.kwargs.values(), *env.eval_kwargs.values()]))
            keys += ["env.wrappers"] * bool(env.wrappers)
        return list(dict.fromkeys(keys))

    def _settings(self, env_id: str) -> dict[str, Any]:
        return {**self.protocol, **({"steps": self.budgets[env_id]} if env_id in self.budgets else {})}


def _sticky(name: str, games: Iterable[str], weights: Mapping[str, float]) -> Suite:
    ids = {game: f"ALE/{game}-v5" for game in sorted(games)}
    description = f"{len(ids)} Atari games with sticky actions, for the config's budget"
    return Suite(name, description, ids, _STICKY, weights=weights)


SUITES = {
    suite.name: suite
    for suite in (
        _sticky("atari5", _ATARI_5, _ATARI_5),
        _sticky("atari10", _ATARI_10, _ATARI_10),
        Suite(
            "atari100k",
            "26 Atari games without sticky actions, for 100,000 steps, each scored on 100 episodes",
            {game: f"{game}NoFrameskip-v4" for game in _ATARI_100K.split()},
            _STICKY | {"env.sticky_actions": 0.0, "env.noop_max": 30, "steps": 100_000, "eval.episodes": 100},
        ),
        _sticky("atari57", (_ATARI_100K + _REST_OF_ATARI_57).split(), {}),
        Suite(
            "minatar",
            "MinAtar's 5 games with their minimal actions, for the config's budget",
            {game: f"MinAtar/{game}-v1" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")},
            _UNCHANGED,
            package="minatar",
        ),
        Suite(
            "control",
            ", ".join(f"{env_id} for {steps:,} steps" for env_id, steps in _CONTROL.items()),
            {env_id.partition("-")[0]: env_id for env_id in _CONTROL},
            _UNCHANGED,
            budgets=_CONTROL,
        ),
    )
}


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"--suite takes {', '.join(SUITES)}, not {name!r}.{did_you_mean(name, SUITES)}")
    return SUITES[name]
