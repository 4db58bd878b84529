# Textbook dueling DQN: squared error, Adam with a falling learning rate, norm clipping, uniform replay.
extends: classic-dqn
network: {dueling: true, separate_streams: true}
learner: {loss: mse}
optimizer: {lr_end: 0, eps: 1e-5, clip_value: null, clip_norm: 10}
