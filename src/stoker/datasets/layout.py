"""Which folders above an image are its split and its class. Folders and tars share this rule."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from stoker.datasets.columns import listed, words
from stoker.datasets.labels import class_ids, sorted_classes
from stoker.datasets.table.names import SPLIT_WORDS

# The folders from the root down to an image, each as its `class_key`.
Folders = tuple[str, ...]

_SPLIT = re.compile(f"({'|'.join(SPLIT_WORDS)}|eval|evaluation|trainval)(?:set|data)?")
# These are splits only beside one of the above.
_FURTHER_SPLIT = re.compile(r"extra|holdout|pred(ict(ions?)?)?|inference|unlabell?ed")
# Words that say nothing about what an image shows.
_GENERIC = re.compile(
    r"(image|img|photo|picture|pic|file|set|split|dataset)s?|data|seg|all|jpe?g|png"
    r"|unknown|unlabell?ed"
)


class LooseImagesError(ValueError):
    """Some images are in no class's folder. Passing these `classes` leaves them out."""

    classes: Sequence[str] = ()


@dataclass(frozen=True)
class Layout:
    # Where in a path the split is, or else the class.
    level: int
    # For each split, where the class is.
    splits: dict[str, int] = field(default_factory=dict)

    def split_of(self, path: Folders) -> str:
        name = _name_at(path, self.level)
        return name if name in self.splits else ""

    def class_of(self, path: Folders) -> str:
        """Empty for a path that is in no class's folder."""
        level = self.splits.get(self.split_of(path)) if self.splits else self.level
        return "" if level is None else _name_at(path, level)


def find_layout(
    paths: Collection[Folders], classes: Sequence[Any] | None, where: str, *, is_packed: bool
) -> Layout:
    """`paths` hold images. A tar's may begin with any folders, so a lone one is no class there."""
    depth = len(common_folders(paths))
    # The deepest splits count, as in "test-run/train" beside "test-run/val".
    levels = range(depth, -1, -1)
    splits = next(filter(None, (_find_splits(paths, level) for level in levels)), None)
    if splits and is_packed and splits.level < depth:
        splits = Layout(splits.level, dict.fromkeys(splits.splits, depth))
    if classes:
        inside = _below(paths, depth)
        some = _with_splits({name: inside[name] for name in inside if split_kind(name)}, depth)
        known = class_ids(classes).keys()
        for layout in filter(None, [splits, Layout(depth), some, *map(Layout, levels)]):
            if (names := set(map(layout.class_of, paths)) - {""}) and names <= known:
                return layout
    if not splits and classes != []:
        _refuse_splits_among_classes(_below(paths, depth), where)
    return splits or Layout(depth if is_packed else 0)


def loose_images_error(example: str, classes: Iterable[str]) -> LooseImagesError:
    names = sorted_classes(filter(None, classes))
    error = LooseImagesError(
        f"{example} is in no class's folder, but other images are in {listed(names, 5)}. If those "
        "are the classes, name them in classes=, and the other images are left out. For all the "
        "images without targets, pass classes=[]."
    )
    error.classes = names
    return error


def left_out_remark(count: int) -> str:
    return f"Left out {count:,} image(s) that are in no class's folder. " if count else ""


def name_words(name: str) -> list[str]:
    """Without numbers: `seg_Train2017` gives seg and train."""
    return words(re.sub(r"[0-9]+", " ", name))


def is_generic(name: str) -> bool:
    return bool(found := name_words(name)) and all(map(_GENERIC.fullmatch, found))


def split_kind(name: str) -> str:
    """The word that could make `name` a split, or nothing."""
    return "".join(match[1] for match in map(_SPLIT.fullmatch, name_words(name)) if match)


def are_splits(names: Collection[str]) -> bool:
    """True of "train" and "val2017", and of "asl_train" and "asl_test", but not of "test tube"."""
    others = [name for name in names if not split_kind(name)]
    if len(others) == len(names) or not all(map(_is_further_split, others)):
        return False
    # By the rest of the name, the kinds of split.
    kinds: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for name in filter(split_kind, names):
        kinds[_other_words(name)].add(split_kind(name))
    return kinds.keys() == {()} or any(len(own) > 1 for own in kinds.values())


def _is_further_split(name: str) -> bool:
    return any(map(_FURTHER_SPLIT.fullmatch, name_words(name)))


def _other_words(name: str) -> tuple[str, ...]:
    known = _SPLIT, _FURTHER_SPLIT, _GENERIC
    return tuple(word for word in name_words(name) if not any(p.fullmatch(word) for p in known))


def _find_splits(paths: Collection[Folders], level: int) -> Layout | None:
    inside = _below(paths, level)
    # A lone "asl_train" is a split if it holds folders, and "bullet train" is a class if not.
    is_lone = len(inside) == 1 and all(split_kind(n) and _are_classes(inside[n]) for n in inside)
    return _with_splits(inside, level) if is_lone or are_splits(inside) else None


def _with_splits(inside: dict[str, list[Folders]], level: int) -> Layout | None:
    if not inside:
        return None
    rests = [path for paths in inside.values() for path in paths]
    shared = len(common_folders(rests))
    if len(inside) > 1 and shared and all(len(path) > shared for path in rests):
        return Layout(level, dict.fromkeys(inside, level + 1 + shared))
    return Layout(level, {name: level + 1 + _wrappers(name, own) for name, own in inside.items()})


def _wrappers(split: str, paths: list[Folders]) -> int:
    """How many folders only wrap a split's images, as in "seg_test/seg_test" or "val/images"."""
    return len(
        list(takewhile(lambda name: name == split or is_generic(name), common_folders(paths)))
    )


def _refuse_splits_among_classes(inside: dict[str, list[Folders]], where: str) -> None:
    """A "train" among "car" and "bus" is a class. Beside "test", the others are in doubt."""
    splits = sorted(name for name in inside if are_splits([name]))
    others = sorted(inside.keys() - splits)
    is_doubtful = (
        len(set(map(split_kind, splits))) > 1
        or all(map(split_kind, others))
        or (len(others) == 1 and any(_are_classes(inside[name]) for name in splits))
    )
    if splits and is_doubtful:
        raise ValueError(
            f"{where} has folders that may be splits ({listed(splits, 5)}) beside others that may "
            f"be classes ({listed(others, 5)}). Name the classes in classes=: these folders, or "
            "those inside the splits. For all the images without targets, pass classes=[]."
        )


def _below(paths: Iterable[Folders], level: int) -> dict[str, list[Folders]]:
    """By the folder at `level`, the rest of each path."""
    inside: defaultdict[str, list[Folders]] = defaultdict(list)
    for path in paths:
        if level < len(path):
            inside[path[level]].append(path[level + 1 :])
    return inside


def _are_classes(paths: list[Folders]) -> bool:
    return all(paths) and len(set(paths)) > 1


def common_folders(paths: Collection[Folders]) -> Folders:
    levels = zip(min(paths), max(paths), strict=False)
    return tuple(name for name, _ in takewhile(lambda names: names[0] == names[1], levels))


def _name_at(path: Folders, level: int) -> str:
    return path[level] if level < len(path) else ""
