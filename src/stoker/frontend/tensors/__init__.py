"""Recorded calls of torchvision's v2 steps on tensors: images, masks, and the boxes beside them."""
