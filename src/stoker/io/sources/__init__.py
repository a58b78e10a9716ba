"""Pixels and targets by index. Sources borrow the user's containers and never copy them.

The search for patched library code treats the files in this folder as it does Pillow's. So all of
stoker's code that `Images` runs to decode a file must be here.
"""
