"""How an update runs. A back end may change how a network is computed, and never the loss."""
