"""What finished runs say: their groups, aggregates, effects and curves."""
