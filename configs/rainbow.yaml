# Rainbow (Hessel et al., 2018). Needs about 1 to 3 GB, by the game.
# Deviations: those of nature-dqn.yaml, and importance weights are scaled by the batch's largest. The noise starts at
# 0.1, as in the reference implementations, where the paper has 0.5, and Adam's eps is dqn_zoo's. The warm-up is random,
# and evaluation has no noise.
extends: nature-dqn
network: {head: categorical, atoms: 51, dueling: true, separate_streams: true, noisy: true, noisy_sigma: 0.1}
learner: {n_step: 3, double: true, learning_starts: 20_000, target_every: 8_000}
optimizer: {name: adam, lr: 6.25e-5, eps: 1.5625e-4, clip_norm: 10}
# Used only if noisy layers are turned off, as in the paper's ablation.
exploration: {epsilon_end: 0.01, decay_steps: 62_500}
replay: {prioritized: true, priority: loss, alpha: 0.5, beta_start: 0.4, beta_end: 1.0}
eval: {epsilon: 0.001}
