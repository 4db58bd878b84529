"""The agent: it acts, stores what it observes, learns what is due, and saves itself."""
