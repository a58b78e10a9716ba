"""Files that a dataset opens without converting them, as CelebA does."""

from dataclasses import dataclass

from PIL import Image

from stoker.sources.readers import File, RgbReader, undecoded


@dataclass(frozen=True)
class UnconvertedReader(RgbReader):
    """The plan expects RGB, so any other mode is refused and left to the dataset."""

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        with undecoded(path) as image:
            if image.mode != "RGB":
                raise ValueError(f"the mode is {image.mode}")
            image.load()
            return image.copy() if copies else image
