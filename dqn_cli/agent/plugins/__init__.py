"""Users' extra losses, exploration rules and samplers: what each is shown, and how its answer is checked."""
