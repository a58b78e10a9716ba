"""From the user's objects to a `Pipeline`."""
