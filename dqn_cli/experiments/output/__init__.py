"""An analysis as tables, CSV, JSON and plots."""
