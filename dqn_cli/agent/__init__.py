"""Networks and how they learn. Knows no environments."""
