# Textbook DQN: one step, Huber loss, Adam, gradient values clipped to ±1, hard target copies, uniform replay.
# On Atari, add `--set 'network={torso: nature, hidden: [512]}'` for the textbook's network too.
steps: 100_000
env: CartPole-v1
network:
  pool_to: null
  head: scalar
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
  double: false
  loss: huber
  shift_pixels: 0
  batch_size: 64
  update_every: 2
  target_every: 500
  target_tau: 1
optimizer: {name: adam, lr: 5e-4, lr_end: null, eps: 1e-8, clip_value: 1, clip_norm: null}
exploration: {max_repeat: 1}
replay: {prioritized: false}
