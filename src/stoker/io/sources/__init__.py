"""Pixels and targets by index. Sources borrow the user's containers and never copy them."""
