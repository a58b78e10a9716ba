"""Runs programs in the C++ core."""
