"""Many runs: sweeps, tuning, where they execute, and the statistics over them."""
