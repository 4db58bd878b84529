# CartPole in about a minute. It stops by itself once the pole stays up.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [256, 256], layer_norm: false, normalize: false, scale_values: false}
learner: {n_step: 3, double: true, loss: huber, batch_size: 64, learning_starts: 1_000, update_every: 2, target_every: 250}
optimizer: {lr: 1e-3, lr_end: 0}
exploration: {epsilon_end: 0.04, decay_steps: 8_000, max_repeat: 1}
replay: {capacity: 100_000}
eval: {every: 2_500, episodes: 20, stop_at: 500}
