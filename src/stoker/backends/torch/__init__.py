"""Runs programs with torch's operations, a whole batch at a time."""
