# LunarLander, in a few minutes. It needs the box2d extra.
steps: 100_000
env: LunarLander-v3
network: {dueling: true}
learner: {gamma: 0.995}
exploration: {max_repeat: 1}
eval: {starts: 50_000, every: 10_000, episodes: 12, confirm_episodes: 36, stop_at: 240}
