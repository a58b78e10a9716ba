"""Every transform that stoker knows, one row each. A new op is one more row.

A row is the class's name, the arguments to try, and where it runs on a PIL image, on a uint8
tensor with v2, and on a float tensor. None means that torchvision refuses that input.
"""

import torch
from torchvision.transforms import AutoAugmentPolicy
from torchvision.transforms import InterpolationMode as Mode

N, T = "native", "threads"


ROWS = [
    ("Resize", [{"size": 20}, {"size": (70, 9), "interpolation": Mode.BICUBIC}], N, N, T),
    ("RandomResizedCrop", [{"size": 24}, {"size": 80, "interpolation": Mode.BICUBIC}], N, N, T),
    ("RandomResize", [{"min_size": 9, "max_size": 70}], N, N, T),
    ("RandomShortestSize", [{"min_size": [9, 37, 60], "max_size": 70}, {"min_size": 20}], N, N, T),
    (
        "ScaleJitter",
        [{"target_size": (40, 25)}, {"target_size": (30, 70), "interpolation": Mode.NEAREST}],
        N,
        N,
        T,
    ),
    ("RandomZoomOut", [{}, {"side_range": (1, 1.05), "p": 1}], N, N, N),
    ("CenterCrop", [{"size": 9}, {"size": (20, 70)}], N, N, N),
    (
        "RandomCrop",
        [{"size": 30, "padding": 4}, {"size": 30, "padding": 3, "padding_mode": "reflect"}],
        N,
        N,
        N,
    ),
    ("Pad", [{"padding": (1, 2, 3, 4)}, {"padding": 5, "padding_mode": "symmetric"}], N, N, N),
    ("RandomHorizontalFlip", [{}], N, N, N),
    ("RandomVerticalFlip", [{"p": 0.3}], N, N, N),
    (
        "RandomRotation",
        [
            {"degrees": 180},
            {"degrees": 40, "interpolation": Mode.BILINEAR, "fill": 77},
            {"degrees": 9, "center": (3, 4)},
        ],
        N,
        T,
        T,
    ),
    (
        "RandomAffine",
        [
            {"degrees": 30, "translate": (0.2, 0.1), "scale": (0.5, 2), "shear": (-9, 9, -20, 5)},
            {"degrees": 0, "scale": (0.6, 1.7), "fill": 9},
            {"degrees": 50, "shear": 10, "interpolation": Mode.BILINEAR, "center": (0, 5)},
        ],
        N,
        T,
        T,
    ),
    ("Grayscale", [{}, {"num_output_channels": 3}], N, N, T),
    ("RandomGrayscale", [{"p": 0.5}], N, N, T),
    ("RGB", [{}], N, N, N),
    (
        "ColorJitter",
        [{"brightness": 0.9, "contrast": 0.9, "saturation": 2, "hue": 0.5}, {"contrast": 0.4}],
        N,
        N,
        T,
    ),
    ("RandomPhotometricDistort", [{}, {"p": 0.9, "hue": (-0.5, 0.5)}], N, N, T),
    ("RandomChannelPermutation", [{}], N, N, T),
    ("RandomInvert", [{}], N, N, T),
    ("RandomPosterize", [{"bits": 1}, {"bits": 5}, {"bits": 8}], N, N, T),
    ("RandomSolarize", [{"threshold": 0.5}, {"threshold": 1}], N, N, T),
    ("RandomAutocontrast", [{}], N, N, T),
    ("RandomEqualize", [{}], N, N, T),
    ("RandomAdjustSharpness", [{"sharpness_factor": 0.3}, {"sharpness_factor": 2.7}], N, N, T),
    ("GaussianBlur", [{"kernel_size": 3}, {"kernel_size": (9, 5), "sigma": (1, 4)}], T, T, T),
    ("RandomErasing", [{}, {"p": 0.9, "value": 1, "scale": (0.3, 0.9), "inplace": True}], N, N, N),
    (
        "RandAugment",
        [{}, {"num_ops": 3, "magnitude": 25, "interpolation": Mode.BILINEAR, "fill": 128}],
        N,
        T,
        T,
    ),
    (
        "TrivialAugmentWide",
        [{}, {"interpolation": Mode.BILINEAR, "num_magnitude_bins": 8}],
        N,
        T,
        T,
    ),
    ("AutoAugment", [{"policy": policy} for policy in AutoAugmentPolicy], N, T, T),
    ("RandomApply", [lambda t: {"transforms": [t.RandomVerticalFlip(), t.Pad(2)]}], N, N, N),
    (
        "RandomChoice",
        [
            lambda t: {"transforms": [t.Pad(1), t.RandomCrop(9), t.CenterCrop(5)]},
            lambda t: {"transforms": [t.Pad(1), t.RandomCrop(9)], "p": [3, 1]},
        ],
        N,
        N,
        N,
    ),
    (
        "RandomOrder",
        [lambda t: {"transforms": [t.Pad(1), t.RandomCrop(25), t.RandomVerticalFlip()]}],
        N,
        N,
        N,
    ),
    ("ToTensor", [{}], N, N, N),
    ("PILToTensor", [{}], N, N, N),
    ("ToImage", [{}], N, N, N),
    ("ToPureTensor", [{}], N, N, N),
    ("ToPILImage", [{}], N, N, N),
    ("ToDtype", [{"dtype": torch.float32}, {"dtype": torch.uint8, "scale": True}], N, N, N),
    ("ConvertImageDtype", [{"dtype": torch.float32}], N, N, N),
    ("Normalize", [{"mean": [0.4], "std": [0.3]}], None, None, N),
]
