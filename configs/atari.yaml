# Any Atari game: give one with --env. These are also the defaults whenever the environment is an Atari game.
# The network's size, gamma, the batches, the schedules, the replay and the evaluations follow the budget, which may be
# a `time` in place of `steps`. `dqn config atari` prints them.
steps: 500_000
env:
  id: ALE/Breakout-v5
  num_envs: 32
  terminal_on_life_loss: true
network:
  torso: pooled
  # The features keep the quarter of the screen that they were found in.
  pool_to: 2
  dueling: true
  layer_norm: true
  center_pixels: true
  output_scale: 0.2
learner:
  n_step: 8
  n_step_end: 3
  double: true
  shift_pixels: 2
  learning_starts: 3_000
  target_every: 32
  target_tau: 0.04
optimizer: {name: soap, lr: 2e-3, lr_end: 5e-5}
exploration: {epsilon_end: 0.005, max_repeat: 30}
replay: {prioritized: true, alpha: 0.5, beta_start: 0.4}
eval: {episodes: 10, epsilon: 0.001}
