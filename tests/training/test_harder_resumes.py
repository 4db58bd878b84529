"""Memory, many action entries and vector environments, each killed in the middle of a run."""

import numpy as np
import pytest
from helpers import EXAMPLES, QUICK, has_logged_past, outcome_of, sets, spawn, wait_until

from dqn_cli.runs.directory import RunDirectory


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(
    "settings",
    [
        ("env=CartPole-v1", "network={memory: gru, memory_size: 8}", "replay={sequence_length: 8, burn_in: 3}"),
        ("env={id: 'harder_envs:Dials-v0', kwargs: {masked: true}, action_mask: true}",),
        (f"env={{id: '{EXAMPLES / 'walkers.py'}:Walkers', max_episode_steps: 9}}",),
        ("env={id: 'harder_envs:Clocks-v0'}",),
    ],
    ids=["memory", "factored", "same-step", "next-step"],
)
def test_a_killed_run_goes_on_bit_for_bit(dqn, tmp_path, settings):
    schedules = ("optimizer.decay_steps=500", "exploration.decay_steps=500", "replay.beta_steps=500")
    rare = ("learner={update_every: 8, decay_steps: 500}", "eval.every=0", "checkpoint.every=100")
    train = ("train", *sets(*QUICK, *settings, *schedules, *rare, "replay.prioritized=true", "device=cpu"))
    process = spawn(*train, "--run-dir", "run", "--steps", "1e6")
    wait_until(lambda: has_logged_past("run", 250), process)
    process.kill()
    process.communicate()
    saved = RunDirectory(tmp_path / "run").checkpoints.newest_first()[0].step
    resumed = dqn(*train, "--run-dir", "run", "--steps", saved + 200, "--json")
    assert resumed.json["resumed_from_step"] == saved >= 200
    assert "not exact" not in resumed.err
    assert dqn(*train, "--run-dir", "unbroken", "--steps", saved + 200).status == 0
    np.testing.assert_equal(outcome_of("run"), outcome_of("unbroken"))
