# Data-efficient Rainbow (van Hasselt et al., 2019), for 100,000 steps. Needs about 1.2 GB.
# Deviations: those of rainbow.yaml, except that it plays one game at a time and does not compress frames.
extends: rainbow
steps: 100_000
env: {num_envs: 1}
network: {torso: data_efficient, hidden: [256]}
learner: {n_step: 20, learning_starts: 1_600, update_every: 1, target_every: 2_000}
optimizer: {lr: 1e-4, eps: 1.5e-4}
exploration: {decay_steps: 5_000}
replay: {capacity: 100_000, compress: false}
eval: {every: 25_000, episodes: 10}
checkpoint: {every: 25_000}
