"""The changes that may make a loader faster."""
