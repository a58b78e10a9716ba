"""Label tables: from a file or a DataFrame to paths, targets and columns."""
