"""Running the user's code where it can change nothing, and within a deadline."""
