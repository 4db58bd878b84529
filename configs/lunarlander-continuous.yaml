# LunarLander with two continuous engines, by NAF. It needs the box2d extra.
steps: 300_000
env: LunarLanderContinuous-v3
network: {head: naf}
optimizer: {lr: 1e-3, lr_end: 5e-5, decay_steps: 150_000}
exploration: {decay_steps: 75_000}
eval: {starts: 40_000, every: 20_000, episodes: 12, confirm_episodes: 36, stop_at: 170}
