"""What every other package shares: records, schedules, seeds and errors; files, hardware and signals."""
