# Double DQN with proportional prioritized replay (Schaul et al., 2016). Needs about 1 to 3 GB, by the game.
# Deviations: those of double-dqn.yaml, and importance weights are scaled by the batch's largest, not the replay's.
# The TD error is clipped to ±1 and then weighted, where dqn_zoo weights it first.
extends: double-dqn
optimizer: {lr: 6.25e-5, eps: 7.8125e-4}
replay: {prioritized: true, alpha: 0.6, beta_start: 0.4, beta_end: 1.0}
