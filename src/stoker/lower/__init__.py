"""From the user's objects to a `Program`. Only this package knows torchvision's attributes."""
