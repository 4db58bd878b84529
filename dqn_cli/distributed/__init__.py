"""Data-parallel training, with a process for each rank."""
