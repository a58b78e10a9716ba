"""The soak's datasets and loaders."""

import os
import tarfile

import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from tests import support


def augment(size=32):
    steps = [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4)]
    return T.Compose([*steps, T.ToTensor(), T.Normalize(*support.MEAN_AND_STD)])


def pictures(folder, count=120):
    """JPEGs and PNGs of many sizes, and a few bitmaps, which Pillow decodes."""
    endings = ["bmp" if n % 40 == 7 else "png" if n % 4 == 1 else "jpg" for n in range(count)]
    paths = [folder / f"photos/{n % 3}/{n}.{ending}" for n, ending in enumerate(endings)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        support.picture(48 + number % 50, 150 - number % 90, number).save(path)
    support.settle()
    return paths


def masks_for(folder, paths):
    masks = [folder / f"mask-{path.stem}.png" for path in paths]
    for path, mask in zip(paths, masks, strict=True):
        with Image.open(path) as photo:
            photo.quantize(7).save(mask)
    support.settle()
    return masks


def augment_pair():
    steps = [v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.ToImage()]
    return v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])


class HandWrittenPairs(data.Dataset):
    def __init__(self, paths, masks):
        self.paths, self.masks, self.transform = paths, masks, augment_pair()

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image, mask = Image.open(self.paths[index]).convert("RGB"), Image.open(self.masks[index])
        return self.transform(image, tv_tensors.Mask(mask))


class HandWritten(data.Dataset):
    def __init__(self, paths, length=None, size=32):
        self.paths, self.length, self.transform = paths, length or len(paths), augment(size)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index % len(self.paths)]).convert("RGB")), index


def loaders(folder, paths):
    """One for each way in which batches are made."""
    with tarfile.open(folder / "photos.tar", "w") as shard:
        shard.add(folder / "photos", "photos")
    files, own = support.files(paths, augment()), HandWritten(paths)
    noisy = support.files(
        paths, T.Compose([augment(), T.Lambda(lambda x: x + x.clone().normal_())])
    )
    blurred = support.files(paths, T.Compose([T.Resize((40, 40)), T.GaussianBlur(3), augment()]))
    masks = masks_for(folder, paths)
    ways = {
        "decoding": (files, {"cache": False}),
        "cached": (files, {}),
        "cached on disk": (files, {"cache_dir": folder / "cache"}),
        "shards": (stoker.Images.from_tar(folder / "photos.tar", transform=augment()), {}),
        "arrays": (support.cifar(augment(), len(paths)), {}),
        "conversion": (support.mnist(T.ToTensor(), len(paths)), {}),
        "threads": (blurred, {"cache": False}),
        "masks": (stoker.Images(paths, masks=masks, transform=augment_pair()), {}),
        "python with masks": (HandWrittenPairs(paths, masks), {}),
        "workers with masks": (HandWrittenPairs(paths, masks), {"num_workers": 2, "cache": False}),
        "python": (own, {}),
        "python after the core": (noisy, {"num_workers": 2}),
        "workers": (own, {"num_workers": 2}),
        "persistent workers": (own, {"num_workers": 2, "persistent_workers": True}),
    }
    return {
        name: stoker.DataLoader(dataset, 8, shuffle=True, seed=1, **options)
        for name, (dataset, options) in ways.items()
        if not ("num_workers" in options and os.environ.get("STOKER_TEST_WITHOUT_FORKS"))
    }


def checked(loader):
    """A pass whose batches are compared with the dataset's own as they come."""
    for draws, batch in zip(list(loader.schedule()), loader, strict=True):
        support.assert_same(batch, support.expected_batch(loader, draws))
        yield batch
