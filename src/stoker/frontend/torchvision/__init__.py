"""torchvision's transforms as ops. Only this package knows their attributes."""
