# Dueling Double DQN (Wang et al., 2016). Needs about 1 to 3 GB, by the game.
# Deviations: those of nature-dqn.yaml, and the gradient into the torso is not scaled by 1/√2.
extends: double-dqn
network: {dueling: true, separate_streams: true}
optimizer: {lr: 6.25e-5, clip_norm: 10}
eval: {epsilon: 0.001}
