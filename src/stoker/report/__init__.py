"""Plans as tables."""
