"""Datasets in the shapes that people write, whose code stoker does not know."""

import io
import random

import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as T


class Photos(data.Dataset):
    """`make` takes the opened file. The draws after it show where it left the generators."""

    def __init__(self, root, make, source="path"):
        self.paths = sorted(root.glob("*/*"))
        self.make, self.source = make, source

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        if self.source == "file":
            with open(path, "rb") as file:
                image = Image.open(file).convert("RGB")
        else:
            image = Image.open(io.BytesIO(path.read_bytes()) if self.source == "bytes" else path)
        return self.make(image), index, torch.rand(()), random.random()


class Views:
    def __init__(self, *transforms):
        self.transforms = transforms

    def __call__(self, image):
        return [transform(image) for transform in self.transforms]


def simclr(t=T):
    jitter = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)
    crop = [t.RandomResizedCrop(32), t.RandomHorizontalFlip()]
    finish = [T.ToTensor(), t.Normalize([0.5], [0.2])]
    return t.Compose([*crop, jitter, t.RandomGrayscale(0.2), *finish])
