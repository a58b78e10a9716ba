"""Assigns each sample to a part.

The results are frozen: changing one moves users' validation images into their training sets. So
every choice comes from `split_seed`, and every sort is stable.
"""

from enum import IntEnum
from itertools import accumulate, pairwise

import numpy as np

from stoker.datasets.splitting.strata import Memberships
from stoker.order.shuffle import permutation
from stoker.rng.draws import Ints
from stoker.rng.seeds import split_seed

_UNASSIGNED = -1


class _SeedUse(IntEnum):
    SAMPLES = 1
    CLASSES = 2
    ROUNDING = 3
    GROUPS = 4


def assign_samples(strata: Memberships, sizes: list[int], seed: int) -> Ints:
    """Returns each sample's part. The parts have exactly these sizes."""
    if strata.is_one_each(sum(sizes)):
        return _assign_classes(strata.classes, sizes, seed)
    return _assign_labels(strata, sizes, seed)


def _assign_classes(classes: Ints, sizes: list[int], seed: int) -> Ints:
    counts = np.bincount(classes)
    # Rounding runs along the classes, so their order must not favour any.
    class_order = permutation(split_seed(seed, _SeedUse.CLASSES), len(counts))
    order = permutation(split_seed(seed, _SeedUse.SAMPLES), len(classes))
    order = order[np.argsort(np.argsort(class_order)[classes[order]], kind="stable")]
    left = counts[class_order]
    shares = np.zeros((len(counts), len(sizes)), np.int64)
    # The largest part comes last, where the others' rounding matters least.
    for part in sorted(range(len(sizes)), key=sizes.__getitem__):
        if sizes[part]:
            total = int(left.sum())
            offset = split_seed(seed, _SeedUse.ROUNDING, part) % total
            shares[:, part] = np.diff((np.cumsum(left) * sizes[part] + offset) // total, prepend=0)
            left = left - shares[:, part]
    parts = np.empty(len(classes), np.int64)
    parts[order] = np.repeat(np.tile(np.arange(len(sizes)), len(counts)), shares.ravel())
    return parts


def _assign_labels(strata: Memberships, sizes: list[int], seed: int) -> Ints:
    """Iterative stratification: rare labels first, each to the parts that still lack it."""
    count = sum(sizes)
    totals = np.bincount(strata.classes)
    rarest_first = np.argsort(totals, kind="stable")
    rarity = np.argsort(rarest_first)[strata.classes]
    # A sample is assigned in the turn of its rarest label, and last if it has none.
    turns = np.full(count, len(totals))
    np.minimum.at(turns, strata.samples, rarity)
    order = permutation(split_seed(seed, _SeedUse.SAMPLES), count)
    samples_in = Memberships(order, turns[order]).by_class()
    labels_in = Memberships(np.arange(len(rarity)), turns[strata.samples]).by_class()

    parts = np.full(count, _UNASSIGNED)
    held = np.zeros((len(totals), len(sizes)), np.int64)
    room = list(sizes)
    for turn, samples in samples_in.items():
        lacks = room
        if turn < len(totals):
            total = int(totals[rarest_first[turn]])
            lacks = [
                max(0, total * size - have * count)
                for size, have in zip(sizes, held[turn].tolist(), strict=True)
            ]
        shares = _share_out(len(samples), lacks, room, split_seed(seed, _SeedUse.ROUNDING, turn))
        room = [free - share for free, share in zip(room, shares, strict=True)]
        parts[samples] = np.repeat(np.arange(len(sizes)), shares)
        if (labels := labels_in.get(turn)) is not None:
            np.add.at(held, (rarity[labels], parts[strata.samples[labels]]), 1)
    return parts


def _share_out(count: int, weights: list[int], room: list[int], draw: int) -> list[int]:
    """Divides `count` in proportion to `weights`. What does not fit goes where there is room."""
    shares = list(map(min, _round_shares(count, weights, draw), room))
    if excess := count - sum(shares):
        free = [space - share for space, share in zip(room, shares, strict=True)]
        shares = [sum(pair) for pair in zip(shares, _round_shares(excess, free, draw), strict=True)]
    return shares


def _round_shares(count: int, weights: list[int], draw: int) -> list[int]:
    """Each share is rounded up or down at random, so that small parts get rare labels too."""
    total = sum(weights)
    bounds = [(bound * count + draw % total) // total for bound in accumulate(weights, initial=0)]
    return [end - start for start, end in pairwise(bounds)]


def assign_groups(strata: Memberships, groups: Ints, sizes: list[int], seed: int) -> Ints:
    """Puts large groups first, each in the part where it adds least to the chi-squared imbalance.

    There must be a group for each part whose size is not 0. Groups are numbered without gaps.
    """
    group_sizes = np.bincount(groups)
    order = permutation(split_seed(seed, _SeedUse.GROUPS), len(group_sizes))
    # Sizes are rounded to powers of two, as exact ones would leave the seed nothing to decide.
    order = order[np.argsort(-np.frexp(group_sizes[order])[1], kind="stable")]
    turns = np.argsort(order)[groups]
    totals = np.bincount(strata.classes, minlength=1)
    pairs, amounts = np.unique(
        turns[strata.samples] * len(totals) + strata.classes, return_counts=True
    )
    owners, labels = np.divmod(pairs, len(totals))
    bounds = np.searchsorted(owners, np.arange(len(order) + 1)).tolist()
    contents = labels.tolist(), amounts.tolist(), (amounts / totals[labels]).tolist()
    chosen = _place_groups(group_sizes[order].tolist(), bounds, contents, len(totals), sizes)
    return np.array(chosen, np.int64)[turns]


def _place_groups(
    group_sizes: list[int],
    bounds: list[int],
    contents: tuple[list[int], list[int], list[float]],
    class_count: int,
    sizes: list[int],
) -> list[int]:
    """Group g has amounts[i] of labels[i], which is portions[i] of all, for i in its bounds."""
    labels, amounts, portions = contents
    wanted = [part for part, size in enumerate(sizes) if size]
    empty = list(wanted)
    held = [[0] * class_count for _ in sizes]
    room = list(sizes)
    # A part's size counts as much as all its classes together.
    size_weight = class_count / max(1, sum(sizes))
    chosen: list[int] = []
    for size, (start, end) in zip(group_sizes, pairwise(bounds), strict=True):
        candidates = empty if len(empty) == len(group_sizes) - len(chosen) else wanted
        best, least = _UNASSIGNED, float("inf")
        for part in candidates:
            if 2 * room[part] >= size:
                has = held[part]
                cost = size_weight * size * (2 * (sizes[part] - room[part]) + size)
                for i in range(start, end):
                    cost += portions[i] * (2 * has[labels[i]] + amounts[i])
                if (cost := cost / sizes[part]) < least:
                    best, least = part, cost
        if best == _UNASSIGNED:
            best = max(candidates, key=room.__getitem__)
        for i in range(start, end):
            held[best][labels[i]] += amounts[i]
        room[best] -= size
        if best in empty:
            empty.remove(best)
        chosen.append(best)
    return chosen
