"""The parts of check_gpu.py. Each yields its findings one by one, and raises or exits if it fails."""
