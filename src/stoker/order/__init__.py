"""Which index stands at which position of an epoch, and with which seed."""
