# Pong in minutes on two CPU cores. It stops by itself once it wins.
steps: 1_000_000
env:
  id: PongNoFrameskip-v4
  num_envs: 32
  frame_stack: 4
network:
  torso: pooled
  width: 1
  pool_to: null
  hidden: [128]
  dueling: true
  layer_norm: true
  center_pixels: true
  output_scale: 0.2
learner:
  gamma: 0.97
  # Long returns and a quick target carry a point back to the shot that won it in few updates.
  n_step: 14
  n_step_end: 4
  decay_steps: 128_000
  double: true
  shift_pixels: 0
  batch_size: 64
  learning_starts: 3_000
  # SOAP gets as much out of these few updates as out of four times as many.
  update_every: 32
  target_every: 32
  target_tau: 0.15
# A run that has stalled at the low rate learns again once the rate restarts.
optimizer: {name: soap, lr: 3e-3, lr_end: 2e-4, decay_steps: 160_000, restart_every: 200_000, weight_decay: 0.1}
exploration: {epsilon_start: 1.0, epsilon_end: 0.001, decay_steps: 10_000, max_repeat: 1}
replay: {capacity: 50_000, prioritized: true, alpha: 0.8, beta_start: 0.1, beta_end: 0.4, beta_steps: 160_000}
# A game is thousands of steps, so evaluations are short, and are rare until training wins most of its points.
eval: {every: 100_000, at_win_rate: 0.75, episodes: 2, confirm_episodes: 12, epsilon: 0.001, stop_at: 19}
