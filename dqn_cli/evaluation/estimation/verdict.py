"""Whether a policy would earn more than a log did: better, worse or unknown."""

import statistics
from collections.abc import Callable
from typing import Literal

import numpy as np

from dqn_cli.agent.exploration import Greedy
from dqn_cli.config.schema import NetworkConfig
from dqn_cli.core.experience import Array
from dqn_cli.core.logs import Log
from dqn_cli.core.spec import EnvSpec
from dqn_cli.evaluation.estimation.coverage import why_uncovered
from dqn_cli.evaluation.estimation.fitting import fit_features
from dqn_cli.evaluation.estimation.solving import Lead, lead_of, solve
from dqn_cli.evaluation.estimation.steps import MIN_FOLDS, Steps, steps_of
from dqn_cli.evaluation.estimation.transitions import transitions_of
from dqn_cli.runs.record import Verdict

FITS = 4
MIN_STEPS = 300
# Gaps spare the short episodes, so a few whole ones among many broken ones are no fair sample.
MIN_WHOLE_SHARE = 0.5
# A lead below this share of a typical reward is only rounding.
ROUNDING = 1e-4
PER_STEP, PER_EPISODE = "per step", "per episode"


def why_no_estimate(spec: EnvSpec, network: NetworkConfig | None) -> str | None:
    if spec.images:
        return "A log of images gives no estimate, since dqn cannot tell whether it covers what the policy would see."
    if network and network.memory:
        return (
            "A policy with network.memory gets no estimate, since it would remember other steps than the logged ones."
        )
    return None


def no_estimate(log: Log, reason: str) -> Verdict:
    logged, unit = (statistics.fmean(log.scores), PER_EPISODE) if log.scores else (log.mean_reward, PER_STEP)
    return Verdict(verdict="unknown", estimate=None, logged=logged, unit=unit, ci95=None, covered=False, reason=reason)


def verdict_on(
    log: Log,
    spec: EnvSpec,
    greedy: Greedy,
    chosen: Array | None = None,
    seed: int = 0,
    between_fits: Callable[[], object] = lambda: None,
) -> Verdict:
    """`chosen` flags the pieces to go by, and None means all. `between_fits` may raise, to give up."""
    steps = steps_of(log, np.ones_like(log.grouping.held_out) if chosen is None else chosen)
    if steps is None:
        return no_estimate(log, "Episodes end in this log, but the usable steps include no whole episode.")
    transitions, solutions, reason = transitions_of(steps, spec, greedy), [], _why_too_little(steps)
    for fit in range(1 if reason else FITS):
        between_fits()
        solutions.append(solve(steps, transitions, fit_features(steps, transitions, seed * FITS + fit)))
    lead = lead_of(steps, solutions)
    ci95 = None if reason else lead.ci95
    reason = reason or why_uncovered(steps, transitions, spec, lead)
    verdict = "unknown" if reason else _by_interval(lead, steps)
    return Verdict(
        verdict=verdict,
        estimate=steps.logged + lead.mean,
        logged=steps.logged,
        unit=PER_EPISODE if steps.is_episodic else PER_STEP,
        max_episode_steps=steps.horizon if steps.is_episodic else None,
        ci95=ci95,
        covered=not reason,
        reason=reason or ("The interval of the difference includes 0." if verdict == "unknown" else None),
    )


def _why_too_little(steps: Steps) -> str | None:
    if steps.whole_share < MIN_WHOLE_SHARE:
        return f"Only {steps.whole_share:.0%} of the steps are in episodes that are whole and in order."
    if len(steps.rows) < MIN_STEPS:
        return f"{len(steps.rows):,} step(s) are too few. An estimate needs {MIN_STEPS} or more."
    if not steps.has_enough_folds:
        return (
            f"{steps.fold_count} episode(s) are too few to show how far episodes differ. An estimate needs {MIN_FOLDS}."
        )
    return None


def _by_interval(lead: Lead, steps: Steps) -> Literal["better", "worse", "unknown"]:
    assert lead.ci95, "there are enough folds"
    least = ROUNDING * np.abs(steps.rewards).mean() * steps.horizon
    return "better" if lead.ci95[0] > least else "worse" if lead.ci95[1] < -least else "unknown"
