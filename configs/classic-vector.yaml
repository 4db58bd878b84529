# Textbook DQN for vectors: classic-dqn with no gradient clipping, and each batch drawn without replacement.
extends: classic-dqn
optimizer: {clip_value: null}
replay: {with_replacement: false}
