"""Has the core stand in for the image decoders of OpenCV, torchvision and torchcodec."""
