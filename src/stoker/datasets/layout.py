"""Which folders above an image are its split and its class. Folders and tars share this rule."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from stoker.datasets.columns import listed, words
from stoker.datasets.labels import class_ids, sorted_classes
from stoker.datasets.table.roles import SPLIT_WORDS

# The folders from the root down to an image, each as its `class_key`.
Folders = tuple[str, ...]

_SPLIT = re.compile(f"({'|'.join(SPLIT_WORDS)}|eval|evaluation|trainval)(?:set|data)?")
# These names count as splits only beside one of the above.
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
class FolderLayout:
    """How deep below the root the split and class folders are."""

    # The depth of the splits, or of the classes if there are no splits.
    level: int
    # For each split, the depth of its classes.
    splits: dict[str, int] = field(default_factory=dict)

    def split_of(self, path: Folders) -> str:
        name = _name_at(path, self.level)
        return name if name in self.splits else ""

    def class_of(self, path: Folders) -> str:
        """Returns "" for a path that is in no class's folder."""
        level = self.splits.get(self.split_of(path)) if self.splits else self.level
        return "" if level is None else _name_at(path, level)


def find_layout(
    paths: Collection[Folders], classes: Sequence[Any] | None, where: str, *, is_packed: bool
) -> FolderLayout:
    """Finds the layout of `paths`, the folders that hold images.

    `is_packed` says that they are in a tar, where folders that all images share are no classes.
    """
    depth = len(common_folders(paths))
    # The deepest splits count, as in "test-run/train" beside "test-run/val".
    levels = range(depth, -1, -1)
    splits = next(filter(None, (_find_splits(paths, level) for level in levels)), None)
    if splits and is_packed and splits.level < depth:
        splits = FolderLayout(splits.level, dict.fromkeys(splits.splits, depth))
    if classes:
        inside = _group_below(paths, depth)
        some = _with_splits({name: inside[name] for name in inside if split_kind(name)}, depth)
        known = class_ids(classes).keys()
        for layout in filter(None, [splits, FolderLayout(depth), some, *map(FolderLayout, levels)]):
            if (names := set(map(layout.class_of, paths)) - {""}) and names <= known:
                return layout
    if not splits and classes != []:
        _refuse_splits_among_classes(_group_below(paths, depth), where)
    return splits or FolderLayout(depth if is_packed else 0)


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
    """A name's words without its numbers: `seg_Train2017` gives seg and train."""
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
    # Names that are equal but for their split word are splits, as "asl_train" and "asl_test" are.
    kinds: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for name in filter(split_kind, names):
        kinds[_other_words(name)].add(split_kind(name))
    return kinds.keys() == {()} or any(len(own) > 1 for own in kinds.values())


def _is_further_split(name: str) -> bool:
    return any(map(_FURTHER_SPLIT.fullmatch, name_words(name)))


def _other_words(name: str) -> tuple[str, ...]:
    known = _SPLIT, _FURTHER_SPLIT, _GENERIC
    return tuple(word for word in name_words(name) if not any(p.fullmatch(word) for p in known))


def _find_splits(paths: Collection[Folders], level: int) -> FolderLayout | None:
    inside = _group_below(paths, level)
    # A lone "asl_train" is a split if it holds folders, and "bullet train" is a class if not.
    is_lone = len(inside) == 1 and all(split_kind(n) and _are_classes(inside[n]) for n in inside)
    return _with_splits(inside, level) if is_lone or are_splits(inside) else None


def _with_splits(inside: dict[str, list[Folders]], level: int) -> FolderLayout | None:
    if not inside:
        return None
    rests = [path for paths in inside.values() for path in paths]
    shared = len(common_folders(rests))
    if len(inside) > 1 and shared and all(len(path) > shared for path in rests):
        return FolderLayout(level, dict.fromkeys(inside, level + 1 + shared))
    return FolderLayout(
        level, {name: level + 1 + _count_wrappers(name, own) for name, own in inside.items()}
    )


def _count_wrappers(split: str, paths: list[Folders]) -> int:
    """How many folders only wrap a split's images, as in "seg_test/seg_test" or "val/images"."""
    return len(
        list(takewhile(lambda name: name == split or is_generic(name), common_folders(paths)))
    )


def _refuse_splits_among_classes(inside: dict[str, list[Folders]], where: str) -> None:
    """A "train" among "car" and "bus" is a class. With "test" as well, it could be either."""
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


def _group_below(paths: Iterable[Folders], level: int) -> dict[str, list[Folders]]:
    """Groups the paths by their folder at `level`, and keeps what is below it."""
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
