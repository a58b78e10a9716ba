"""Rules for the calls of Pillow, and of torchvision on its images."""
