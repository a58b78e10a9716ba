"""Small label tables and their images.

Each image is one pixel whose value is its number, so a sample says which file it came from.
"""

from PIL import Image

NAMES = ["001.png", "002.png", "003.png", "004.png", "005.png", "006.png"]
CLEAN = "file,labels\n001.png,café dog\n002.png,\n003.png,dog N/A\n"
EXPECTED = [(1, {"café", "dog"}), (2, set()), (3, {"N/A", "dog"})]


def save(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (1, 1), number).save(path)


def table(header, *cells):
    return "".join(f"{a},{b}\n" for a, b in zip(["file", *NAMES], [header, *cells], strict=False))


def samples(dataset):
    """Each sample's number, with its class name, its set of names, its numbers or its text."""
    found = []
    for image, target in (dataset[i] for i in range(len(dataset))):
        if isinstance(target, int):
            target = dataset.classes[target]
        elif isinstance(target, str | list):
            pass
        elif dataset.classes is None:
            target = target.tolist()
        else:
            target = {dataset.classes[i] for i in target.nonzero()}
        found.append((round(image[0, 0, 0].item() * 255), target))
    return found
