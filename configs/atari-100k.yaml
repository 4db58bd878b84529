# Any Atari game in 100,000 steps, the budget of the Atari 100k benchmark: give one with --env.
steps: 100_000
env:
  id: BreakoutNoFrameskip-v4
  # Few games at once, so that each is played to its end many times within the budget.
  num_envs: 8
  terminal_on_life_loss: true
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
  n_step: 10
  n_step_end: 3
  decay_steps: 70_000
  double: false
  # With so few steps, the network overfits unless the images are shifted.
  shift_pixels: 3
  batch_size: 32
  learning_starts: 2_000
  update_every: 5
  target_every: 20
  target_tau: 0.05
# Without the decay the weights keep growing, so each update changes the network less.
optimizer: {name: soap, lr: 2e-3, lr_end: 5e-5, weight_decay: 0.2}
exploration: {epsilon_end: 0.005, decay_steps: 10_000, max_repeat: 30}
replay: {capacity: 100_000, prioritized: true, alpha: 0.5, beta_start: 0.4}
eval: {every: 100_000, episodes: 10, epsilon: 0.001}
