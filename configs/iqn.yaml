# IQN (Dabney, Ostrovski et al., 2018). Needs about 1 to 3 GB, by the game.
# Deviations: those of nature-dqn.yaml. Evaluation chooses actions on 32 evenly spaced fractions, not on random ones.
extends: qr-dqn
network: {head: implicit, atoms: 64}
learner: {learning_starts: 20_000}
optimizer: {clip_norm: null}
