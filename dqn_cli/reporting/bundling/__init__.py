"""`dqn export --bundle`: what goes into a bundle, its model card, and writing it."""
