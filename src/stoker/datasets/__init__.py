"""The public datasets, and the functions that split and describe any dataset."""
