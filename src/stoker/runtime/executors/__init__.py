"""The three ways to make a batch: natively, by `dataset[index]`, or from an iterable."""
