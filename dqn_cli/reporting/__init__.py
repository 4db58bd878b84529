"""Runs, shown to people: a list of them, and a page about one."""
