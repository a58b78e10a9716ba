"""The `Images` line for a hand-written dataset, worked out from what it was seen to do."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

from stoker.frontend.nesting import Leaf, locate
from stoker.frontend.pipeline import Pipeline
from stoker.frontend.torchvision.transforms import lower_transform
from stoker.frontend.walk import attributes_of, find
from stoker.io.sources.readers import CarefulReader
from stoker.io.sources.stored import StoredImages
from stoker.ops.form import ImageSpec, ImageType
from stoker.rng.generators import seeded
from stoker.tools.inspect.batch import contents_of
from stoker.tools.profile.listings import expression_for
from stoker.tools.profile.parts import Seen


class Witness(NamedTuple):
    index: Any
    seed: int
    seen: Seen
    sample: Any


@dataclass(frozen=True)
class Replacement:
    lines: tuple[str, ...]
    # What the user must know or still do.
    remarks: tuple[str, ...]
    # False if only reading and decoding would become native.
    has_native_steps: bool = True
    # Whether it gave the same images, and so leaves nothing of `__getitem__` to do.
    is_exact: bool = True


class _Step(NamedTuple):
    source: str
    transform: Any


class _Source(NamedTuple):
    # For the line; None if the dataset's list of files was not found.
    expression: str | None
    mode: str | None
    # From a sample's index in the dataset to what the transform would get.
    read: Callable[[int], Any]


def replacement_for(program: Pipeline, witnesses: Sequence[Witness]) -> Replacement | None:
    """Only for a dataset that makes each sample of one file, or of one row of an array."""
    located = [locate(program.root, [witness.index]) for witness in witnesses]
    if not located or not all(located):
        return None
    number = located[0][0][0]
    own = {int(p[2][0]): w for (p,), w in zip(located, witnesses, strict=True) if p[0] == number}
    contents = {index: contents_of([witness.sample], 1) for index, witness in own.items()}
    dataset = program.branches[number].dataset
    is_known = type(dataset).__getitem__ is StoredImages.__getitem__
    is_known |= program.branches[number].source is not None
    if is_known or any(len(c.views) != 1 or c.masks for c in contents.values()):
        return None
    steps = list(_steps(dataset, witnesses[0].seen))
    if (source := _files(dataset, own) or _array(dataset, own, steps)) is None:
        return None

    arguments = [source.expression or "paths"]
    if labels := {index: c.labels.values[0] for index, c in contents.items() if c.labels}:
        arguments.append(expression_for(dataset, labels, are_paths=False) or "targets")
    is_exact = _gives_the_same(own, source, steps)
    remarks = [_verdict(is_exact, len(own))]
    if unnamed := [name for name in ("paths", "targets") if name in arguments]:
        remarks.append(f"Fill in {' and '.join(unnamed)}, with one entry for each sample.")
    if not isinstance(program.root, Leaf):
        remarks.append(f"`dataset` is the {type(dataset).__name__} inside the loader's dataset.")
    if isinstance(witnesses[0].sample, dict) or any(len(c.columns) > 2 for c in contents.values()):
        remarks.append("Its samples are (image, target) pairs, so adapt the loop.")
    is_native = any(
        s.lowered for s in lower_transform(steps[0].transform, ImageSpec(ImageType.PIL, 3))
    )
    return Replacement(tuple(_lines(arguments, source, steps)), tuple(remarks), is_native, is_exact)


def _files(dataset: Any, own: dict[int, Witness]) -> _Source | None:
    if any(len(set(witness.seen.paths)) != 1 for witness in own.values()):
        return None
    paths = {index: witness.seen.paths[0] for index, witness in own.items()}
    mode = _mode(next(iter(own.values())).seen)
    reader = CarefulReader(mode or "RGB", exif=True)
    expression = expression_for(dataset, paths, are_paths=True)
    return _Source(expression, mode, lambda index: reader.decode(paths[index]))


def _array(dataset: Any, own: dict[int, Witness], steps: list[_Step]) -> _Source | None:
    """Nothing shows which array is read, so one must give the same images."""

    def read(images: Any, index: int) -> Image.Image:
        return Image.fromarray(np.asarray(images[index]))

    sources = (
        _Source(f"dataset.{name}", None, partial(read, value))
        for name, value in attributes_of(dataset).items()
        if isinstance(value, np.ndarray | torch.Tensor) and str(value.dtype).endswith("uint8")
    )
    return next((source for source in sources if _gives_the_same(own, source, steps)), None)


def _lines(arguments: list[str], source: _Source, steps: list[_Step]) -> Iterator[str]:
    if any(step.source.startswith("transforms.") for step in steps) or len(steps) > 1:
        yield "from torchvision import transforms"
    if any("np.asarray" in step.source for step in steps):
        yield "import numpy as np"
    transform = steps[0].source
    if len(steps) > 1:
        yield "steps = transforms.Compose(["
        yield from (f"    {step.source}," for step in steps)
        yield "])"
        transform = "steps"
    mode = [f"mode={source.mode!r}"] if source.mode else []
    yield f"dataset = stoker.Images({', '.join([*arguments, f'transform={transform}', *mode])})"


def _steps(dataset: Any, seen: Seen) -> Iterator[_Step]:
    for name, arguments in seen.edits:
        if name == "resize":
            width, height = map(int, arguments["size"])
            resample = arguments.get("resample")
            mode = "BICUBIC" if resample is None else Image.Resampling(resample).name
            source = f"transforms.Resize({height, width}, transforms.InterpolationMode.{mode})"
            interpolation = transforms.InterpolationMode[mode]
            yield _Step(source, transforms.Resize((height, width), interpolation))
    for transform in seen.transforms:
        held = find([("dataset", dataset)], partial(operator.is_, transform))
        path = next((path for path, _ in held), "transform")
        if any(kind.__module__.startswith("albumentations.") for kind in type(transform).__mro__):
            # A default argument, because the line gives the name `dataset` to something else.
            source = f'lambda image, steps={path}: steps(image=np.asarray(image))["image"]'
            yield _Step(source, partial(_through_albumentations, transform))
        elif "target" not in path and "label" not in path:
            yield _Step(path, transform)
    if not seen.transforms:
        yield _Step("transforms.ToTensor()", transforms.ToTensor())


def _through_albumentations(steps: Any, image: Image.Image) -> Any:
    return steps(image=np.asarray(image))["image"]


def _mode(seen: Seen) -> str | None:
    """None for RGB, which is the default."""
    modes = [arguments.get("mode") for name, arguments in seen.edits if name == "convert"]
    return modes[-1] if modes and isinstance(modes[-1], str) and modes[-1] != "RGB" else None


def _verdict(is_exact: bool, tried: int) -> str:
    if is_exact:
        return f"It gave the same images as __getitem__ for the {tried} that were tried."
    return (
        "Its images differ from those of __getitem__, so add the rest of what that does to the "
        "transform, and compare the two with show()."
    )


def _gives_the_same(own: dict[int, Witness], source: _Source, steps: list[_Step]) -> bool:
    """Tries the line's reader and transforms under the samples' own seeds."""
    for index, witness in own.items():
        try:
            with seeded(witness.seed):
                image = source.read(index)
                for step in steps:
                    image = step.transform(image)
            ours, theirs = (contents_of([x], 1).views[0] for x in (image, witness.sample))
        except Exception:
            return False
        if (ours.layout, ours.images[0].dtype) != (theirs.layout, theirs.images[0].dtype):
            return False
        if not torch.equal(ours.images[0].cpu(), theirs.images[0].cpu()):
            return False
    return True
