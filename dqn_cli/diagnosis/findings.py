"""The common failures of Q-learning, as they show in a run's logs. scripts/measure_findings.py measures these rules."""

from collections.abc import Iterator
from dataclasses import dataclass

from dqn_cli.core.messages import figure
from dqn_cli.runs.levels import Score
from dqn_cli.runs.reader import AGAINST_BEST, StoredRun

# Logged values vary, so a rule asks for this many in a row.
POINTS_IN_A_ROW = 3


@dataclass(frozen=True)
class Finding:
    """Its fields are those of `findings` in the JSON of `dqn train` and `dqn report`."""

    name: str
    key: str
    """The config key to change."""
    serious: bool
    """Whether training on is likely to be a waste."""
    message: str


def diagnose(run: StoredRun) -> tuple[Finding, ...]:
    """A run that has all but reached its goal has none, however it got there, unless nothing was ever paid or it
    has levelled off short of the goal.
    """
    no_reward = _no_reward(run)
    if _is_near_its_goal(run) and not no_reward:
        return tuple(filter(None, [_levelled_off(run)]))
    causes = list(filter(None, (no_reward, _impossible_values(run), _values_at_the_edge(run))))
    key, advice = next(_likely_causes(run))
    if key == "steps" and causes:
        key, advice = causes[0].key, f"See the finding about {causes[0].key}."
    failure = _collapse(run) or _no_better_than_random(run, key, advice) or _stalled(run, key, advice)
    found = (
        failure,
        *causes,
        _dead_units(run, has_failed=failure is not None),
        failure and _one_action(run, key, advice),
        _unended_exploration(run),
        _learning_rate_at_floor(run),
        None if failure else _still_improving(run) or _levelled_off(run),
    )
    return tuple(filter(None, found))


def _is_near_its_goal(run: StoredRun) -> bool:
    goals = [goal for goal in (run.levels.solved, run.config.eval.stop_at) if goal is not None]
    if not (run.scores and goals):
        return False
    way = min(goals) - run.levels.random.mean if run.levels.random else 0
    return run.scores[-1].mean >= min(goals) - max(way, 0) / 8


def beats_random(run: StoredRun, score: Score) -> bool:
    """Also true where nobody knows. A twentieth of the way to solving the environment does not count."""
    random, solved = run.levels.random, run.levels.solved
    return random is None or score.exceeds(random, 0 if solved is None else (solved - random.mean) / 20)


def _collapse(run: StoredRun) -> Finding | None:
    random, solved = run.levels.random, run.levels.solved
    if random is None or len(run.scores) < 2:
        return None
    step, best = max(run.evaluations.items(), key=lambda item: item[1].mean)
    good = max(4 * (best.standard_error + random.standard_error), 0 if solved is None else (solved - random.mean) / 4)
    # Dips are common and mostly pass, so a run that goes on must have fallen further, and stayed there.
    latest, share = (run.scores[-1:], 0.5) if run.is_over else (run.scores[-POINTS_IN_A_ROW:], 0.75)
    gain = best.mean - random.mean
    if gain <= good or not all(best.exceeds(score, share * gain) for score in latest):
        return None
    return Finding(
        "collapse",
        "optimizer.lr",
        True,
        f"The score fell from {figure(best.mean)} at step {step:,} to {figure(latest[-1].mean)}. best.safetensors "
        f"still has the good policy. For a steadier run, lower optimizer.lr from {run.config.optimizer.lr:g}.",
    )


def _no_better_than_random(run: StoredRun, key: str, advice: str) -> Finding | None:
    random, recent = run.levels.random, run.scores[-POINTS_IN_A_ROW:]
    if random is None or not recent:
        return None
    if not run.is_over:
        is_late = run.record.step >= 2 / 3 * run.config.steps and not any(beats_random(run, each) for each in recent)
        if len(recent) < POINTS_IN_A_ROW or not (is_late or all(map(random.exceeds, recent))):
            return None
    # Where scores are noisy, the many training episodes can show what a short evaluation cannot.
    if beats_random(run, recent[-1]) or ((training := run.training_score(0.9, 1)) and beats_random(run, training)):
        return None
    seen = f"The policy scores {figure(recent[-1].mean)}, which is no better than random play's {figure(random.mean)}."
    return Finding("no_better_than_random", key, True, f"{seen} {advice}")


def _stalled(run: StoredRun, key: str, advice: str) -> Finding | None:
    """Only with a key to blame: a short budget or a hard task may give such a score too."""
    random, solved = run.levels.random, run.levels.solved
    if not (run.is_over and run.scores and random) or solved is None or key == "steps":
        return None
    if (score := run.scores[-1].mean) >= (random.mean + solved) / 2:
        return None
    return Finding("stalled", key, True, f"The policy scores {figure(score)}, far short of {figure(solved)}. {advice}")


def _likely_causes(run: StoredRun) -> Iterator[tuple[str, str]]:
    """The keys that are far from their usual values, most telling first."""
    config, learner, rate = run.config, run.config.learner, run.config.optimizer.lr
    if learner.learning_starts >= run.record.step / 2:
        yield "learner.learning_starts", f"Lower learner.learning_starts from {learner.learning_starts:,}."
    if rate >= 0.01:
        yield "optimizer.lr", f"Lower optimizer.lr from {rate:g}; 0.001 or less is usual."
    if rate <= 1e-5:
        yield "optimizer.lr", f"Raise optimizer.lr from {rate:g}; 0.0001 to 0.001 is usual."
    if learner.gamma < 0.8:
        yield "learner.gamma", f"Raise learner.gamma from {learner.gamma:g}, so that later rewards count."
    if abs(learner.value_bonus) >= 1:
        yield "learner.value_bonus", f"Bring learner.value_bonus from {learner.value_bonus:g} nearer to 0."
    if learner.target_every / learner.target_tau > config.steps / 8:
        yield "learner.target_every", f"Lower learner.target_every from {learner.target_every:,}."
    if learner.update_every > config.steps / 200:
        yield "learner.update_every", f"Lower learner.update_every from {learner.update_every:g}, for more updates."
    if config.replay.capacity < 10 * learner.batch_size:
        yield "replay.capacity", f"Raise replay.capacity from {config.replay.capacity:,}."
    if config.uses_epsilon and config.exploration.epsilon_start < 0.1 and not config.data.path:
        yield "exploration.epsilon_start", "Raise exploration.epsilon_start to 1."
    yield "steps", f"No key stands out, so first raise steps from {config.steps:,}."


def _no_reward(run: StoredRun) -> Finding | None:
    rewards = run.values("diagnosis/lowest_reward") + run.values("diagnosis/highest_reward")
    if not (run.is_over or run.record.step >= run.config.steps / 4) or any(rewards):
        return None
    if not (rewards or run.episodes) or any(score for _, score in run.episodes):
        return None
    if run.config.env.self_play and not run.episodes:
        # Most games pay only at their end.
        return None
    key = "exploration.max_repeat" if run.config.uses_epsilon else "steps"
    return Finding(
        "no_reward",
        key,
        True,
        f"Every reward in {run.record.step:,} steps has been 0, so there is nothing to learn from. Raise {key} to "
        "explore further, or have the environment pay for progress.",
    )


def _possible_returns(run: StoredRun) -> tuple[float, float] | None:
    """If every step paid the lowest, or the highest, of the rewards seen."""
    lowest, highest = run.values("diagnosis/lowest_reward"), run.values("diagnosis/highest_reward")
    if not lowest or not highest or run.config.learner.gamma == 1:
        return None
    horizon = 1 / (1 - run.config.learner.gamma)
    return min(0, *lowest) * horizon, max(0, *highest) * horizon


def _impossible_values(run: StoredRun) -> Finding | None:
    bounds, values = _possible_returns(run), run.values("train/q_mean")[-POINTS_IN_A_ROW:]
    if bounds is None or len(values) < POINTS_IN_A_ROW:
        return None
    # Healthy values overshoot a little, and start near 0 however small the rewards are.
    slack = max((bounds[1] - bounds[0]) / 2, 2)
    learner = run.config.learner
    # A value bonus moves all values as a reward would, unless it outweighs the Huber loss's pull of at most 1.
    if learner.loss == "mse" or abs(learner.value_bonus) < 1:
        slack += abs(learner.value_bonus) / (1 - learner.gamma)
    if any(bounds[0] - slack <= value <= bounds[1] + slack for value in values):
        return None
    key, advice = "optimizer.lr", f"Lower optimizer.lr from {run.config.optimizer.lr:g}"
    if learner.value_bonus:
        key, advice = "learner.value_bonus", f"Bring learner.value_bonus from {learner.value_bonus:g} nearer to 0"
    elif learner.target_every / learner.target_tau < 10 * learner.update_every:
        key, advice = "learner.target_every", f"Raise learner.target_every from {learner.target_every:,}"
    return Finding(
        "impossible_q_values",
        key,
        True,
        f"Q-values average {figure(values[-1])}, but the rewards allow only returns from {figure(bounds[0])} to "
        f"{figure(bounds[1])}. They are diverging. {advice}.",
    )


def _values_at_the_edge(run: StoredRun) -> Finding | None:
    network, bounds = run.config.network, _possible_returns(run)
    values = run.values("train/q_mean")[-POINTS_IN_A_ROW:]
    if network.head != "categorical" or bounds is None or len(values) < POINTS_IN_A_ROW:
        return None
    # An end that is not set follows the returns, and so cannot be the cause.
    low = bounds[0] if network.v_min is None else network.v_min
    high = bounds[1] if network.v_max is None else network.v_max
    near = (high - low) / 10
    if min(values) > high - near and bounds[1] > high + near:
        key, edge, reach, way = "network.v_max", high, bounds[1], "Raise"
    elif max(values) < low + near and bounds[0] < low - near:
        key, edge, reach, way = "network.v_min", low, bounds[0], "Lower"
    else:
        return None
    return Finding(
        "returns_out_of_range",
        key,
        True,
        f"Q-values average {figure(values[-1])}, at the end of the categorical head's range, and returns could reach "
        f"{figure(reach)}. Beyond that end all actions look alike. {way} {key} from {edge:g}.",
    )


def _dead_units(run: StoredRun, has_failed: bool) -> Finding | None:
    shares = run.values("diagnosis/dead_units")[-POINTS_IN_A_ROW:]
    # Large networks learn well with most of a layer idle, so short of nearly all it is only a cause of a bad score.
    if not shares or not (shares[-1] > 0.7 if has_failed else len(shares) == POINTS_IN_A_ROW and min(shares) > 0.95):
        return None
    return Finding(
        "dead_units",
        "optimizer.lr",
        True,
        f"{shares[-1]:.0%} of a hidden layer's units are off in every state that was sampled, and so learn no more. "
        f"Lower optimizer.lr from {run.config.optimizer.lr:g}.",
    )


def _one_action(run: StoredRun, key: str, advice: str) -> Finding | None:
    """Only beside a bad score, since in some environments one action is always the best."""
    shares = run.values("diagnosis/top_action")[-2:]
    if not shares or min(shares) < 0.98:
        return None
    return Finding("one_action", key, True, f"The policy takes the same action in nearly every state. {advice}")


def _unended_exploration(run: StoredRun) -> Finding | None:
    if run.is_game:
        # There, random moves stand for the opponents that it will meet.
        return None
    # Episodes that earn half of what the policy has gained do meet its states, however noisy their actions are.
    random, training = run.levels.random, run.training_score(0.8, 1)
    if random and training and run.scores and training.exceeds(random, (run.scores[-1].mean - random.mean) / 2):
        return None
    for tag, name, high in (("epsilon", "epsilon", 0.25), ("noise_scale", "noise", 0.4)):
        if run.is_over and (values := run.values(f"train/{tag}")) and values[-1] >= high:
            settled = getattr(run.config.exploration, f"{name}_end") >= high
            key = f"exploration.{name}_end" if settled else "exploration.decay_steps"
            seen = f"The {name} was still {values[-1]:.2g} at the end, so training met few of the policy's own states."
            return Finding("exploration_never_ended", key, False, f"{seen} Lower {key}.")
    return None


def _learning_rate_at_floor(run: StoredRun) -> Finding | None:
    optimizer, first_budget = run.config.optimizer, run.record.first_budget or run.config.steps
    is_extended = (optimizer.decay_steps or 0) <= first_budget < min(run.record.step, run.config.steps)
    if not is_extended or run.config.restarts_rate or optimizer.lr_end is None or optimizer.lr_end > optimizer.lr / 5:
        return None
    return Finding(
        "learning_rate_at_floor",
        "optimizer.decay_steps",
        True,
        f"The budget was raised from {first_budget:,} steps, but the learning rate had fallen to {optimizer.lr_end:g} "
        "by then and stays there, so the added steps teach little. Start a new run with --init-from, in which "
        "optimizer.decay_steps is raised to the new budget.",
    )


def _still_improving(run: StoredRun) -> Finding | None:
    if run.record.status != "finished":
        return None
    if run.is_game:
        return _still_beating_itself(run)
    first, before, last = (run.training_score(start, start + 0.2) for start in (0, 0.6, 0.8))
    if not (first and before and last and last.exceeds(first) and last.exceeds(before, (last.mean - first.mean) / 5)):
        return None
    return Finding(
        "still_improving",
        "steps",
        False,
        f"Training scores were still rising when the budget ran out, from {figure(before.mean)} to "
        f"{figure(last.mean)} over its last two fifths. Raise steps from {run.config.steps:,}, in a new run.",
    )


def _still_beating_itself(run: StoredRun) -> Finding | None:
    leads = run.values(AGAINST_BEST)[-POINTS_IN_A_ROW:]
    # Against random play, the scores show how large a win is.
    win = max((abs(score.mean) for score in run.scores), default=0)
    if len(leads) < POINTS_IN_A_ROW or min(leads) <= 0 or Score.of(leads).mean < win / 10:
        return None
    return Finding(
        "still_improving",
        "steps",
        False,
        f"Each of the last {len(leads)} policies beat the best before it, by {Score.of(leads).mean:.2g} on average. "
        f"Raise steps from {run.config.steps:,}, in a new run.",
    )


def _levelled_off(run: StoredRun) -> Finding | None:
    """A stall with no key to blame, short of the target, of "solved" or of a human."""
    goals = [goal for goal in (run.levels.solved, run.config.eval.stop_at) if goal is not None]
    goal, random = min(goals, default=run.levels.human), run.levels.random
    first, middle, last = (run.training_score(start, start + 0.2) for start in (0, 0.4, 0.8))
    if run.record.status != "finished" or goal is None or not (random and first and middle and last and run.scores):
        return None
    score = run.record.result.score if run.record.result else run.scores[-1]
    is_short = Score(mean=goal).exceeds(score, (goal - random.mean) / 20)
    if not (is_short and last.exceeds(first) and last.mean - middle.mean < (last.mean - random.mean) / 20):
        return None
    return Finding(
        "stalled",
        "seed",
        False,
        f"The run stalled at {figure(score.mean)}, short of {figure(goal)}: training scores hardly rose in its second "
        f"half. Try another seed than {run.config.seed}, or raise steps in a new run, which stretches its schedules.",
    )
