"""Running the user's code within a deadline, and where it can change nothing.

A forked process gets private copies of open files, memory maps and shared tensors, and none of its
parent's connections. What cannot be copied, such as a database or a large writable file, is made
read-only, and a check whose probe writes to it is reported as unchecked. A hang gives a caveat and
no finding, because the fork may be its cause. Several processes read at once, so a dataset that
rewrites one file on each read can fail here, as it would with workers.
"""
