# Pendulum with NAF, in a minute or two.
steps: 30_000
env: Pendulum-v1
network: {head: naf}
learner: {gamma: 0.98}
eval: {starts: 15_000, every: 5_000, episodes: 40}
