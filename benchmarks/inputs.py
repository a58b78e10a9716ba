"""The folders that the workloads read: a few real images, each put under many paths."""

import csv
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.annotations import write_mask
from stoker.tools.bench.photos import ImageFolder, generate

_CAMERA_SIZE = 4000, 3000
_JPEG_START, _JPEG_COMMENT = b"\xff\xd8\xff", b"\xff\xfe"


class Inputs:
    def __init__(self, photos: Path | None, table: Path | None, scratch: Path) -> None:
        self._given, self._table, self._scratch = photos, table, scratch

    def folder(self, kind: str, paths: int) -> Path:
        """Made when it is first asked for."""
        folder = self._scratch / f"{kind}-{paths}"
        if folder.exists():
            return folder
        match kind:
            case "photos":
                _link(self._photos, folder, paths)
            case "distinct" | "masked":
                _link(self._photos, folder, paths, _copy_with_comment)
                for photo in folder.glob("*/*") if kind == "masked" else ():
                    write_mask(photo)
                # Writing back later would slow whoever is being timed then.
                os.sync()
            case "camera":
                _link(self._converted(_as_camera_file, ".jpg", 12), folder, paths)
            case "png":
                _link(self._converted(Image.Image.save, ".png", 100), folder, paths)
            case "table":
                _link_table(self._table, folder, paths)
        return folder

    @cached_property
    def _photos(self) -> list[Path]:
        source = self._given
        if source is None:
            print("No --photos given: using generated JPEGs.", file=sys.stderr)
            (source := self._scratch / "generated").mkdir()
            generate(source, 256)
        return [Path(path).resolve() for path, _ in ImageFolder(source).samples]

    def _converted(
        self, save: Callable[[Image.Image, Path], None], suffix: str, count: int
    ) -> list[Path]:
        def convert(number: int, photo: Path) -> Path:
            path = self._scratch / f"{number}{suffix}"
            save(Image.open(photo).convert("RGB"), path)
            return path

        spread = self._photos[:: max(len(self._photos) // count, 1)]
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(convert, range(count), spread))


def _as_camera_file(photo: Image.Image, path: Path) -> None:
    """Twelve megapixels, with the grain that enlarging lacks and a camera's encoding."""
    number = int(path.stem)
    pixels = np.asarray(photo.resize(_CAMERA_SIZE, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(number).standard_normal((*pixels.shape[:2], 1), np.float32)
    grainy = Image.fromarray((pixels + (4 * noise).astype(np.int16)).clip(0, 255).astype(np.uint8))
    subsampling = "4:2:2" if number % 2 else "4:2:0"
    grainy.save(path, quality=92, subsampling=subsampling, restart_marker_rows=1)


def _link(
    files: list[Path],
    folder: Path,
    count: int,
    repeat: Callable[[Path, Path], None] = Path.symlink_to,
) -> None:
    """`repeat` makes a file's second and later paths."""
    for number, file in zip(range(count), cycle(files)):
        link = folder / str(number % 10) / f"{number}{file.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        (Path.symlink_to if number < len(files) else repeat)(link, file)


def _copy_with_comment(path: Path, original: Path) -> None:
    """Recorded calls find a JPEG's pixels and seek points by its contents, which links share."""
    contents = original.read_bytes()
    if contents.startswith(_JPEG_START):
        # JFIF and EXIF each want to be the first segment, so the comment comes second.
        at = 4 + int.from_bytes(contents[4:6], "big")
        text = path.stem.encode()
        comment = _JPEG_COMMENT + (len(text) + 2).to_bytes(2, "big") + text
        contents = contents[:at] + comment + contents[at:]
    path.write_bytes(contents)


def _link_table(source: Path, folder: Path, count: int) -> None:
    (folder / "images").mkdir(parents=True)
    with open(source / "labels.csv") as old, open(folder / "labels.csv", "w") as new:
        writer = csv.writer(new)
        writer.writerow(["fname", "labels"])
        for number, row in zip(range(count), cycle(csv.DictReader(old))):
            name = f"{number}-{row['fname']}"
            (folder / "images" / name).symlink_to((source / "images" / row["fname"]).resolve())
            writer.writerow([name, row["labels"]])
