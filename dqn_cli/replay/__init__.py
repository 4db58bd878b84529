"""Experience replay. Knows no environments and no networks."""
