# CarRacing from pixels, with discrete actions. It needs the box2d extra.
steps: 60_000
env:
  id: CarRacing-v3
  num_envs: 4
  kwargs: {continuous: false}
  frame_skip: 4
  image_size: 48
  grayscale: true
  frame_stack: 3
network: {torso: compact, hidden: [256], dueling: true, layer_norm: true, center_pixels: true}
learner: {gamma: 0.95, n_step: 3, batch_size: 64, learning_starts: 1_000, update_every: 2, target_every: 250}
optimizer: {lr: 5e-4, lr_end: 1e-4}
replay: {prioritized: false}
exploration: {epsilon_end: 0.02, decay_steps: 5_000}
eval: {starts: 10_000, every: 5_000, episodes: 2, confirm_episodes: 6, stop_at: 600}
