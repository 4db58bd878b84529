"""Carrying planned runs out, on this machine or on a Ray cluster."""
