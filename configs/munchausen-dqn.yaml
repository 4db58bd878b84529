# Munchausen DQN (Vieillard et al., 2020). Needs about 1 to 3 GB, by the game.
# Deviations: those of nature-dqn.yaml.
extends: nature-dqn
env: {id: ALE/Pong-v5, terminal_on_life_loss: false}
learner:
  munchausen: true
  munchausen_tau: 0.03
  munchausen_alpha: 0.9
  munchausen_floor: -1
  learning_starts: 20_000
  target_every: 8_000
optimizer: {name: adam, lr: 5e-5, eps: 3.125e-4}
exploration: {epsilon_end: 0.01, decay_steps: 250_000}
eval: {epsilon: 0.001}
