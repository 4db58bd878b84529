# Pong in minutes on two CPU cores. It stops by itself once it wins.
steps: 400_000
env:
  id: PongNoFrameskip-v4
  num_envs: 16
  frame_stack: 4
network:
  torso: compact
  hidden: [256]
  dueling: true
  layer_norm: true
  center_pixels: true
learner:
  n_step: 5
  double: false
  batch_size: 32
  learning_starts: 5_000
  update_every: 8
  target_every: 800
optimizer: {lr: 5e-4, eps: 1e-5}
exploration: {epsilon_start: 1.0, epsilon_end: 0.001, decay_steps: 30_000}
replay: {capacity: 100_000, prioritized: true, alpha: 0.5, beta_start: 0.4, beta_end: 1.0, beta_steps: 400_000}
# A game is thousands of steps, so evaluations start late, and are short until one looks like a win.
eval: {starts: 120_000, every: 15_000, episodes: 2, confirm_episodes: 12, epsilon: 0.001, stop_at: 19}
