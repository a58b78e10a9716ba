"""Bytes, pixels and targets by index: from arrays, files, tars and URLs."""
