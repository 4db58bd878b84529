# Textbook NAF (Gu et al., 2016): one step, squared error, a soft target update at each step, prioritized replay.
steps: 50_000
env: Pendulum-v1
network: {head: naf, layer_norm: false, normalize: false, scale_values: false}
learner: {n_step: 1, double: false, loss: mse, batch_size: 128, update_every: 1, target_every: 1, target_tau: 0.005}
optimizer: {name: adam, lr: 1e-3, clip_norm: 1}
exploration: {noise: ornstein_uhlenbeck}
replay: {prioritized: true, priority: td_error}
