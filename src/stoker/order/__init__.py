"""Which index or item comes at which position of an epoch, on which rank and with which seed.

`Epochs` says which pass is next and where it starts. `Ordering` turns that into an `Order`, which
hands the pass out in chunks. `State` is what a checkpoint holds.
"""
