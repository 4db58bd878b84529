"""Boltzmann exploration: `exploration.rule: ./examples/softmax.py:softmax`."""


def softmax(view, temperature=0.1):
    # Adding Gumbel noise and taking the best draws from the softmax. A masked action is -inf, and never wins.
    return (view.q_values / temperature + view.rng.gumbel(size=view.q_values.shape)).argmax(axis=1)
