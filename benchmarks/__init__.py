"""The benchmark that the docs quote. Run it with `make bench`."""
