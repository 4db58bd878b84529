"""The commands: parse, call, print. Torch is imported only once work starts."""
