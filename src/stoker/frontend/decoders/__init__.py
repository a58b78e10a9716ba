"""Rules by which the core decodes images in place of OpenCV, torchvision and torchcodec."""
