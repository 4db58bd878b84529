# Rainbow on the compact torso, sized for Pong on two CPU cores.
extends: rainbow
steps: 600_000
network:
  torso: compact
  hidden: [256]
  separate_streams: false
  layer_norm: true
  center_pixels: true
  v_min: -3
  v_max: 3
learner: {n_step: 5, learning_starts: 5_000, update_every: 8, target_every: 800}
optimizer: {lr: 5e-4, eps: 1e-5}
exploration: {epsilon_end: 0.001, decay_steps: 30_000}
replay: {capacity: 100_000, compress: false, beta_steps: 400_000}
eval: {starts: 120_000, every: 15_000, episodes: 2, confirm_episodes: 12, stop_at: 18}
checkpoint: {every: 100_000}
