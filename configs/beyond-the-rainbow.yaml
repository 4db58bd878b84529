# Beyond the Rainbow (Clark et al., 2025). Needs about 1 to 4 GB, and a GPU in practice.
# Deviations: those of nature-dqn.yaml and prioritized-dqn.yaml. Epsilon is within 0.01 of the author's, which
# closes in on 0.01 by a two-millionth of the gap at each step. The noise's first size is not checked against the
# author's code. The priority is the TD error of the mean return, and evaluation has no noise.
extends: nature-dqn
env: {id: ALE/Pong-v5, num_envs: 64, terminal_on_life_loss: false}
network:
  torso: impala
  width: 2
  spectral_norm: true
  pool_to: 6
  head: implicit
  atoms: 8
  dueling: true
  separate_streams: true
  noisy: true
learner:
  gamma: 0.997
  n_step: 3
  munchausen: true
  munchausen_network: online
  batch_size: 256
  learning_starts: 200_000
  update_every: 64
  target_every: 32_000
optimizer: {name: adam, lr: 1e-4, eps: 1.953125e-5, clip_norm: 10}
exploration: {with_noisy_layers: true, epsilon_end: 0.01, decay: exponential, decay_steps: 9_210_000}
replay: {capacity: 1_048_576, prioritized: true, alpha: 0.2, beta_start: 0.2, beta_end: 0.2}
eval: {epsilon: 0.01}
