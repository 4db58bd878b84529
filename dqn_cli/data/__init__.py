"""Logs: reading tables, arrays and Minari datasets as `Pieces`, and writing them. A format is a `Source`."""
