"""One small check for each code. A probe runs the user's code, and a judge reads its notes."""
