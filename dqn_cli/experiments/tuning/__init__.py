"""`dqn tune`: a search that plans its runs as it goes."""
