# Any Atari game: give one with --env. These are also the defaults whenever the environment is an Atari game.
steps: 500_000
env:
  id: ALE/Breakout-v5
  num_envs: 16
  terminal_on_life_loss: true
network: {torso: compact, hidden: [256], dueling: true, layer_norm: true, center_pixels: true}
learner: {n_step: 3, double: true, batch_size: 64, learning_starts: 5_000, update_every: 8, target_every: 4_000}
optimizer: {lr: 2.5e-4, eps: 1.5e-4}
exploration: {epsilon_end: 0.01, decay_steps: 50_000}
replay: {capacity: 100_000, prioritized: true, alpha: 0.2, beta_start: 0.4}
eval: {every: 100_000, episodes: 10, epsilon: 0.001}
