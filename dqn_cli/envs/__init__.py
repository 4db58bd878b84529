"""Atari and Gymnasium behind one interface. Their quirks end here."""
