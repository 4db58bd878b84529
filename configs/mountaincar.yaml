# MountainCar, in a few minutes.
steps: 120_000
env: {id: MountainCar-v0, num_envs: 16}
learner: {n_step: 3, update_every: 8, target_every: 200}
optimizer: {lr: 2e-3, lr_end: 0}
# Dithering never reaches the flag, but an action that is held for a while does.
exploration: {epsilon_end: 0.02, decay_steps: 30_000, max_repeat: 100}
eval: {starts: 60_000, every: 20_000, episodes: 32, confirm_episodes: 68, stop_at: -103}
