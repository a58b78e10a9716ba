"""`loader.explain()`: a plan as a table."""
