"""What the benchmark can time. Each part's docstring is its line in --help."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import psutil

from benchmarking.commands import evaluation, outside_training
from benchmarking.commits import CHECKOUT, ROOT, Commit
from benchmarking.contestant import Contestant, best_setting, library_contestant, preset_contestant
from benchmarking.floor import arithmetic_floor, emulation_floor
from benchmarking.race import race
from benchmarking.vector_loop import vector_loop
from benchmarking.work import CARTPOLE, PONG, Options, Setting, Work
from dqn_cli.core import hardware

STEPS_PER_ROUND = 2_048
SHORT_STEPS = 64
SHORT_PRESET = ("env.num_envs=2", "learner.learning_starts=200")
PLUGIN_LOSS = f"learner.extra_losses={ROOT / 'examples' / 'next_features.py'}:NextFeatures"
MEMORY_TASK = ("env=popgym:popgym-PositionOnlyCartPoleEasy-v0", "network.memory=gru", "steps=60000")


def atari(options: Options) -> None:
    """atari.yaml on each of --games."""
    for game in options.games:
        _race_preset("atari", f"ALE/{game}-v5", options)


def atari_on_one_core(options: Options) -> None:
    """The same on one core, as in a sweep. macOS cannot hold a process to one."""
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:1])
    try:
        atari(options)
    finally:
        process.cpu_affinity(cores)


def pong_preset(options: Options) -> None:
    """pong.yaml."""
    _race_preset("pong", PONG.env, options)


def plugin_loss(options: Options) -> None:
    """atari.yaml on the first of --games, with and without the extra loss of examples/next_features.py."""
    env = f"ALE/{options.games[0]}-v5"
    contestants = [
        _on_preset(commit, "atari", [f"env.id={env}", *losses], options, remark)
        for commit in (CHECKOUT, options.against)
        for losses, remark in (([PLUGIN_LOSS], ", with the loss"), ([], ""))
    ]
    race(contestants, [CHECKOUT.name, options.against.name], emulation_floor(env), options.rounds)


def gru(options: Options) -> None:
    """An agent with memory on a POPGym task, with the defaults."""
    contestants = [_on_preset(commit, None, MEMORY_TASK, options) for commit in (CHECKOUT, options.against)]
    race(contestants, [options.against.name], None, options.rounds)


def cartpole(options: Options) -> None:
    """Plain DQN on CartPole, beside --peers."""
    work = _sized(CARTPOLE, options)
    contestants = _every_library(work, _fastest_setting("dqn", work, options), options)
    race(contestants, [*options.peers, options.against.name], arithmetic_floor(work, options.device), options.rounds)


def pong(options: Options) -> None:
    """Plain DQN with the Nature torso on Pong, beside --peers."""
    work = _sized(PONG, options)
    setting = _fastest_setting("dqn", work, options)
    contestants = _every_library(work, setting, options)
    prioritized = replace(work, prioritized=True, n_step=3)
    contestants.insert(1, library_contestant("dqn, priorities and n = 3", "dqn", prioritized, setting, options.device))
    race(contestants, [*options.peers, options.against.name], emulation_floor(work.env), options.rounds)


def replay(options: Options) -> None:
    """The same with priorities, from replays of 100,000 and 1,000,000 steps. It needs 9 GB of memory."""
    work = replace(_sized(PONG, options), prioritized=True, n_step=3)
    setting = _fastest_setting("dqn", work, options)
    contestants = [
        library_contestant(f"{size:,}", "dqn", replace(work, capacity=size), setting, options.device)
        for size in ((100, 1_000) if options.is_short else (100_000, 1_000_000))
    ]
    race(contestants, [contestants[0].name], emulation_floor(work.env), options.rounds)


PARTS: dict[str, Callable[[Options], None]] = {
    "atari": atari,
    "one-core": atari_on_one_core,
    "pong-preset": pong_preset,
    "outside": outside_training,
    "eval": evaluation,
    "gru": gru,
    "plugin": plugin_loss,
    "cartpole": cartpole,
    "pong": pong,
    "replay": replay,
    "vector": vector_loop,
}


def _race_preset(preset: str, env: str, options: Options) -> None:
    print(f"### {preset}.yaml on {env}\n", flush=True)
    contestants = [_on_preset(commit, preset, [f"env.id={env}"], options) for commit in (CHECKOUT, options.against)]
    race(contestants, [options.against.name], emulation_floor(env), options.rounds)


def _on_preset(
    commit: Commit,
    preset: str | None,
    overrides: Sequence[str],
    options: Options,
    remark: str = "",
    steps: int = STEPS_PER_ROUND,
) -> Contestant:
    shortening, steps = (SHORT_PRESET, SHORT_STEPS) if options.is_short else ((), steps)
    settings = [*overrides, *shortening, f"device={options.device}"]
    return preset_contestant(commit.name + remark, commit, preset, settings, steps)


def _sized(work: Work, options: Options) -> Work:
    if options.is_short:
        return replace(work, steps_per_round=SHORT_STEPS, capacity=4 * SHORT_STEPS, batch_size=4)
    return work if options.device == "cpu" else replace(work, steps_per_round=STEPS_PER_ROUND)


def _every_library(work: Work, own_setting: Setting, options: Options) -> list[Contestant]:
    # All trials come first, since a contestant that is warming up would disturb them.
    settings = {peer: _fastest_setting(peer, work, options) for peer in options.peers}
    return [
        *(
            library_contestant(each.name, "dqn", work, own_setting, options.device, each)
            for each in (CHECKOUT, options.against)
        ),
        *(library_contestant(peer, peer, work, setting, options.device) for peer, setting in settings.items()),
    ]


def _fastest_setting(library: str, work: Work, options: Options) -> Setting:
    cores = hardware.usable_cores()
    if options.is_short:
        return Setting(4, 1)
    if options.device != "cpu":
        # Torch's threads would only take cores from the environments.
        settings = [Setting(envs, 1, library != "dqn" and work.is_atari) for envs in (16, 64, 128)]
    elif not work.is_atari:
        settings = [Setting(*each) for each in product((4, 16, 64), sorted({1, cores}))]
    elif library == "dqn":
        settings = [Setting(envs, cores) for envs in (16, 32)]
    else:
        settings = [
            Setting(4, cores),
            Setting(32, cores),
            Setting(16, cores, True),
            Setting(8, max(cores // 2, 1), True),
        ]
    return best_setting(library, work, settings, options.device)
