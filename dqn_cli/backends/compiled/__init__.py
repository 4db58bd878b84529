"""The compiled back end: it records an update once, and replays it on the kernels."""
