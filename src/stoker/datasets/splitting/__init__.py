"""Dividing a dataset into parts that each get their share of every class."""
