import numpy as np
from helpers import QUICK

import dqn_cli


def test_a_loaded_policy_obeys_the_mask_that_its_environment_gave_with_the_observation():
    settings = ("env={id: Taxi-v4, action_mask: true}", "steps=8", "eval.every=0", "backend=eager")
    policy = dqn_cli.load_policy(dqn_cli.train(dqn_cli.load_config(None, [*QUICK, *settings]), "run").run_dir)
    env, would_be_barred = policy.make_env(), 0
    for seed in range(30):
        observation, info = env.reset(seed=seed)
        assert info["action_mask"][policy.act(observation)]
        would_be_barred += not info["action_mask"][np.argmax(policy.q_values(observation))]
    assert would_be_barred
