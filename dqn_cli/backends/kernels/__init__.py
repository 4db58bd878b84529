"""Numba kernels. They know no Q-learning and no torch: each takes a job of raw pointers and sizes.

Sizes are not compiled in, so one compilation serves every network. A job has parts that threads may share. Each number
is summed by one part in a fixed order, so neither timing nor the number of threads changes a bit.
"""
