# Textbook prioritized DQN: the priority is the Huber loss + 0.01. Its small learning rate is meant for Atari.
extends: classic-dqn
steps: 10_000_000
env: PongNoFrameskip-v4
network: {torso: nature, hidden: [512]}
learner: {batch_size: 32, update_every: 4, target_every: 4_000}
optimizer: {lr: 1.5625e-5, eps: 1.5e-4}
exploration: {decay_steps: 1_000_000}
replay:
  capacity: 100_000
  prioritized: true
  priority: loss
  priority_offset: 0.01
  alpha: 0.6
  beta_start: 0.4
  beta_end: 1.0
eval: {every: 100_000}
