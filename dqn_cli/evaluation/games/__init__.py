"""Playing a game for two against an opponent."""
