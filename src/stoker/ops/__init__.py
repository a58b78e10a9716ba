"""One frozen class for each transform: `draw` gives its parameters, and `emit` its primitives.

Cache keys are made of the names and fields of the ops that draw nothing: see `cache/keys.py`.
"""
