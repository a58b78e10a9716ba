"""`PerSample`: a transform for a whole batch that draws separately for each image."""

from stoker.per_sample.module import PerSample

__all__ = ["PerSample"]
