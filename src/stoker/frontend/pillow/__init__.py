"""Records the Pillow calls of any code, so that the core can do their pixels."""
