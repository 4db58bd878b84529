"""The cases of scripts/measure_verdicts.py."""
