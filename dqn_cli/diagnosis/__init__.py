"""How a run went: its score beside known levels, and the failures that its logs show."""
