"""`stoker.doctor`: finding the data bugs that raise no error.

A probe runs the user's code through a reader of their loader, and yields plain records. It runs
in isolation, usually in a forked process. A check then evaluates those records in the caller's
process, and runs none of the user's code. `examine` does both and fills in the report.
"""
