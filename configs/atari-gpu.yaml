# Any Atari game on one CUDA GPU and 16 cores: give one with --env. It has never run on a GPU.
# It is atari.yaml with four times the steps, a wider network, and half as many updates of twice the size. Needs 4 GB.
extends: atari
backend: cuda_graph
steps: 2_000_000
env: {num_envs: 64}
network: {width: 2, hidden: [256]}
learner:
  decay_steps: 1_600_000
  batch_size: 64
  learning_starts: 10_000
  update_every: 16
  target_every: 64
exploration: {decay_steps: 160_000}
replay: {capacity: 500_000, compress: false}
eval: {every: 400_000, episodes: 16}
checkpoint: {every: 500_000}
