"""Running the user's code within a deadline, and where it can change nothing."""
