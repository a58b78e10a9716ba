"""What is in a batch or a sample of any structure, and what its numbers stand for."""
