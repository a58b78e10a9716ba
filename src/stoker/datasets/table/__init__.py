"""Label tables: from a file or a DataFrame to paths, targets and columns.

Every cell is read as text, so that 000005 keeps its zeros and N/A can be a class. Whatever is
inferred is listed in the dataset's `repr`. What could mean two things is an error that names the
argument to settle it, since a wrong guess would train on wrong targets without a sign.
"""
