"""Turn-based, zero-sum games for two, which come as PettingZoo environments."""
