"""Which runs a sweep, a screen or a suite is made of, each checked before any starts."""
