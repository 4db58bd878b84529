"""A person plays: against the agent in a game for two, or else from the keyboard."""
