"""From YAML and flags to a validated, fully resolved config."""
