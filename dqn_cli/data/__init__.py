"""Logged steps: reading and writing `.npz` files and Minari datasets."""
