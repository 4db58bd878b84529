"""What `dqn explain` writes: one page about what a policy does."""
