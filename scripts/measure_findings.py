"""Trains healthy and broken presets, and prints how often the findings are right.

    .venv/bin/python scripts/measure_findings.py runs/findings

A run is judged by 30 fresh episodes of its last policy. It has failed below a quarter of the way from random play to a
good score, and has learnt above nine tenths. A finding fits if it names the key that was broken. An alarm is any
finding, during the run or at its end. The same command continues after a stop.

With --cost PRESET it trains only that, and prints the share of the time that the diagnostics took.
"""

import argparse
import io
import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import dqn_cli
from dqn_cli.agent.agent import Agent
from dqn_cli.diagnosis import watch
from dqn_cli.training import evaluator

# What random play scores, and a good score.
LEVELS = {
    "cartpole": (22, 475),
    "acrobot": (-500, -100),
    "pendulum": (-1_200, -200),
    "mountaincar": (-200, -110),
    "lunarlander": (-180, 200),
}
BROKEN_PRESETS = ("cartpole", "acrobot", "pendulum")
BROKEN_STEPS = 30_000


@dataclass(frozen=True)
class Case:
    settings: tuple[str, ...]
    fitting: tuple[str, ...]
    """Keys or names of findings."""


def breaking(key: str, value: object) -> Case:
    return Case((f"{key}={value}",), (key,))


CASES = {
    "healthy": Case((), ()),
    "high-rate": breaking("optimizer.lr", 0.5),
    "low-rate": breaking("optimizer.lr", 1e-7),
    "short-sight": breaking("learner.gamma", 0.1),
    "frozen-target": breaking("learner.target_every", 1_000_000),
    "long-warm-up": breaking("learner.learning_starts", BROKEN_STEPS),
    "few-updates": breaking("learner.update_every", 2_000),
    "value-bonus": breaking("learner.value_bonus", 100),
    "no-reward": Case(("env.wrappers=[{id: ClipReward, kwargs: {min_reward: 0, max_reward: 0}}]",), ("no_reward",)),
    "narrow-range": Case(("network={head: categorical, v_min: -1, v_max: 1}",), ("network.v_min", "network.v_max")),
    "endless-exploration": breaking("exploration.decay_steps", 100_000_000),
}


def judge(preset: str, case: Case, seed: int, folder: Path) -> Counter[str]:
    budget = [f"steps={BROKEN_STEPS}"] if case.settings else []
    config = dqn_cli.load_config(preset, [*budget, *case.settings, f"seed={seed}", "checkpoint.keep_replay=false"])
    notes = folder / "judged.json"
    with redirect_stderr(io.StringIO()), mock.patch.object(watch, "say") as said:
        findings = dqn_cli.train(config, folder).findings
        if not notes.exists():
            score = dqn_cli.evaluate(folder / "last.safetensors", overrides=["env.wrappers=[]"]).mean
            notes.write_text(json.dumps([score, said.call_count]), encoding="utf-8")
    (random, good), (score, warnings) = LEVELS[preset], json.loads(notes.read_text(encoding="utf-8"))
    progress = (score - random) / (good - random)
    # A healthy preset that fails has no broken key, so there any finding fits.
    fits = any(not case.fitting or {each.key, each.name} & set(case.fitting) for each in findings)
    names = ", ".join(f"{each.name} ({each.key})" for each in findings)
    print(f"{folder.name}: {score:.0f}, {warnings} warning(s) on the way; {names or 'no finding'}", flush=True)
    if progress < 0.25:
        return Counter(failed=1, fitting=fits, noticed=bool(findings))
    return Counter(learnt=1, alarms=bool(findings or warnings)) if progress > 0.9 else Counter(between=1)


def print_cost(preset: str, folder: Path) -> None:
    """Timing the parts within one run is far steadier than comparing two runs."""
    spent: list[float] = []

    def timed(function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **named: object) -> object:
            started = time.perf_counter()
            result = function(*arguments, **named)
            spent.append(time.perf_counter() - started)
            return result

        return call

    with ExitStack() as stack:
        for owner, name in ((Agent, "diagnostics"), (watch.Watch, "look"), (evaluator, "measure_levels")):
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        seconds = dqn_cli.train(dqn_cli.load_config(preset), folder).seconds
    print(f"The diagnostics took {sum(spent):.2f} of {seconds:.0f} seconds, which is {sum(spent) / seconds:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cost", metavar="PRESET")
    options = parser.parse_args()
    if options.cost:
        print_cost(options.cost, options.out)
        return
    counts: Counter[str] = Counter()
    for seed in options.seeds:
        for name, case in CASES.items():
            for preset in BROKEN_PRESETS if case.settings else LEVELS:
                # NAF has no categorical form.
                if (name, preset) != ("narrow-range", "pendulum"):
                    counts += judge(preset, case, seed, options.out / f"{preset}-{name}-{seed}")
    print(
        f"\n{counts['failed']} runs failed: {counts['noticed']} had a finding, and {counts['fitting']} a fitting one.\n"
        f"{counts['learnt']} runs learnt: {counts['alarms']} had an alarm. {counts['between']} were in between."
    )


if __name__ == "__main__":
    main()
