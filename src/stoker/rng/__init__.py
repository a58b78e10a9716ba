"""Seeds, the global generators, and torch's draws made for a whole batch at once."""
