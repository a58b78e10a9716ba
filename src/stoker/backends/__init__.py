"""The interpreters of a `Program`."""
