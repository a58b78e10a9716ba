"""`loader.show()`: batches as pictures with captions."""
