"""Logs that are arrays with a row for each step, in `.npz` and HDF5 files."""
