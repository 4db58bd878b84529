# Pong on one CUDA GPU and 16 cores. It has never run on a GPU.
# It learns as pong.yaml does: the emulator, and not the update, is expected to set the pace.
extends: pong
backend: cuda_graph
# So small a network has little to gain from bfloat16.
precision: fp32
env: {num_envs: 64}
# With a core for each, 14 games take little longer than two, so they are played at once.
eval: {episodes: 14, confirm_episodes: 0}
