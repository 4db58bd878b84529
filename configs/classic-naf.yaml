# Textbook NAF (Gu et al., 2016): one step, squared error, a soft target update at each step, prioritized replay.
# It learns, and its noise decays, only once the replay is full, so change the capacity and the warm-up together.
# Deviation: the warm-up takes uniform actions.
steps: 50_000
env: Pendulum-v1
network: {head: naf, layer_norm: false, normalize: false, scale_values: false}
learner:
  n_step: 1
  double: false
  loss: mse
  batch_size: 128
  learning_starts: 10_000
  update_every: 1
  target_every: 1
  target_tau: 0.005
optimizer: {name: adam, lr: 1e-3, lr_end: null, clip_norm: 1}
exploration: {noise: ornstein_uhlenbeck, decay_after_warm_up: true}
replay: {capacity: 10_000, prioritized: true, priority: td_error}
