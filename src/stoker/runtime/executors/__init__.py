"""The three ways to make a batch: natively, by calling the dataset, or from an iterable.

The plan names which one runs. Each runs in the loop's process or in workers, unchanged.
"""
