"""Scoring and watching a stored policy."""
