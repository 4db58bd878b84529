# DQN (Mnih et al., 2015). Needs about 1 to 3 GB, by the game.
# The other papers' presets build on this one, which pins the keys that our own defaults tune.
# Deviations, which they share:
# - Games are capped at 27,000 steps, in evaluation too.
# - Frames are compressed in memory, and outside the compiled back end the arithmetic is bfloat16 where that is native.
# - 16 games step together.
# - Epsilon falls from step 0, not from the end of the warm-up.
# RMSProp squares its eps, which gives the reference's 0.01/32².
steps: 50_000_000
env: {id: PongNoFrameskip-v4, num_envs: 16, terminal_on_life_loss: true}
network:
  torso: nature
  pool_to: null
  head: scalar
  hidden: [512]
  dueling: false
  layer_norm: false
  center_pixels: false
  normalize: false
  scale_values: false
  output_scale: 1
learner:
  gamma: 0.99
  n_step: 1
  n_step_end: null
  decay_steps: null
  double: false
  loss: huber
  shift_pixels: 0
  batch_size: 32
  learning_starts: 50_000
  update_every: 4
  target_every: 10_000
  target_tau: 1
optimizer: {name: rmsprop, lr: 2.5e-4, lr_end: null, eps: 3.125e-3, clip_norm: null}
exploration: {epsilon_start: 1.0, epsilon_end: 0.1, decay_steps: 1_000_000, max_repeat: 1}
replay: {capacity: 1_000_000, compress: true, prioritized: false, alpha: 0.5, beta_start: 0.4}
eval: {every: 250_000, episodes: 30, epsilon: 0.05}
checkpoint: {every: 1_000_000}
