"""What an update computes: the one loss, its targets and distances, and the optimisers. Start with `loss.py`."""
