"""The checks, by subject. Each is a function that reads the records of its probes."""
