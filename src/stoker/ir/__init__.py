"""What a sample is made of, as data."""
