"""The back end that replays a whole update as one CUDA graph. `device.py` has all of its calls to CUDA."""
