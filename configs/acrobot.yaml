# Acrobot, in a few minutes.
steps: 100_000
env: Acrobot-v1
exploration: {epsilon_end: 0.01}
eval: {starts: 40_000, every: 10_000, episodes: 24, confirm_episodes: 76, stop_at: -78}
