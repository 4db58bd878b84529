# QR-DQN (Dabney, Rowland et al., 2018). Needs about 1 to 3 GB, by the game.
# Deviations: those of nature-dqn.yaml. As in dqn_zoo, the gradient's norm is clipped and there are 201 quantiles.
extends: nature-dqn
network: {head: quantile, atoms: 201}
optimizer: {name: adam, lr: 5e-5, eps: 3.125e-4, clip_norm: 10}
exploration: {epsilon_end: 0.01}
eval: {epsilon: 0.001}
