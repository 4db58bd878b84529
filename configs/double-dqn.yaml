# Double DQN (van Hasselt et al., 2016), in its tuned version. Needs about 1 to 3 GB, by the game.
# Deviations: those of nature-dqn.yaml, and each action has an output bias of its own. Evaluation has
# dqn_zoo's epsilon of 0.01, where the paper has 0.001.
extends: nature-dqn
learner: {double: true, target_every: 30_000}
exploration: {epsilon_end: 0.01}
eval: {epsilon: 0.01}
