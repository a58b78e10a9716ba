"""Samples and the programs that make them, as data: fields, primitives and their shapes."""
