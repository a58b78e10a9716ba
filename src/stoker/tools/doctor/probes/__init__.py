"""Probes that several checks share. Each other probe is beside the check that uses it."""
