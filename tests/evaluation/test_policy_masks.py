import numpy as np
import pytest
from helpers import QUICK

import dqn_cli


def taxi_run(masked):
    settings = (f"env={{id: Taxi-v4, action_mask: {masked}}}", "steps=8", "eval.every=0", "backend=eager")
    return dqn_cli.train(dqn_cli.load_config(None, [*QUICK, *settings]), "run").run_dir


@pytest.mark.parametrize("learnt_with_masks", [True, False])
def test_a_loaded_policy_obeys_the_mask_that_its_environment_gave_with_the_observation(learnt_with_masks):
    policy = dqn_cli.load_policy(taxi_run(learnt_with_masks), overrides=["env.action_mask=true"])
    env, would_be_barred = policy.make_env(), 0
    for seed in range(30):
        observation, info = env.reset(seed=seed)
        assert info["action_mask"][policy.act(observation)]
        would_be_barred += not info["action_mask"][np.argmax(policy.q_values(observation))]
    assert would_be_barred


def test_a_policy_that_learnt_with_masks_does_not_act_without_one():
    policy = dqn_cli.load_policy(taxi_run(True))
    observation, info = policy.make_env().unwrapped.reset(seed=0)
    copy, mask = np.array(observation), info["action_mask"]
    for call in (lambda: policy.act(copy), lambda: policy.act_batch([copy, copy], [mask, None])):
        with pytest.raises(dqn_cli.InputError, match="action_mask"):
            call()
    assert mask[policy.act(copy, mask)]
