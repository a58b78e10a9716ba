"""torchvision's operations on a whole batch, with separate parameters for each image."""
