"""Recorded calls on tensors and arrays: v2's steps, image processors and Albumentations."""
