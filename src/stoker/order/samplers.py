"""Looking into the user's samplers: their layers, rank, epoch, generators and state."""

import base64
import copy
import hashlib
import operator
import zlib
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.order.ranks import process_rank
from stoker.order.state import damaged_state_error
from stoker.order.user_state import GENERATORS, pack_generator, to_plain, unpack_generator

_MOST_LAYERS = 16
_DRAWING_SAMPLERS = data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler
_TORCH_SAMPLERS = (
    data.SequentialSampler,
    *_DRAWING_SAMPLERS,
    data.DistributedSampler,
    list,
    tuple,
    range,
    np.ndarray,
    torch.Tensor,
)
_FRAMEWORKS = "accelerate", "lightning", "lightning_fabric", "pytorch_lightning"
# Their samplers, which run no code of the user's, and where each keeps the one that it wraps.
_FRAMEWORK_SAMPLERS = {
    "BatchSamplerShard": "batch_sampler",
    "SkipBatchSampler": "batch_sampler",
    "SeedableRandomSampler": None,
    "DistributedSamplerWrapper": "dataset._sampler",
    "UnrepeatedDistributedSampler": None,
    "UnrepeatedDistributedSamplerWrapper": "dataset._sampler",
    "_IndexBatchSamplerWrapper": "_batch_sampler",
}


def layers(sampler: object) -> list[Any]:
    """Returns a sampler and those that it wraps, outermost first."""
    found: list[Any] = []
    while sampler is not None and not any(sampler is seen for seen in found):
        if len(found) == _MOST_LAYERS:
            return found[:2]  # It makes up attributes on demand, as a Mock does.
        found.append(sampler)
        sampler = _wrapped(sampler)
    return found


def is_known(sampler: object) -> bool:
    """Whether it runs none of the user's code, and so may be read ahead of the loop."""
    return all(
        _is_torchs(layer) or _framework_name(layer) in _FRAMEWORK_SAMPLERS
        for layer in layers(sampler)
    )


def can_stop_early(sampler: object) -> bool:
    """Whether stopping at its last index, before it has raised StopIteration, changes nothing."""
    return has_only_torchs_layers(sampler) and not _generators(sampler)


def has_only_torchs_layers(sampler: object) -> bool:
    return all(map(_is_torchs, layers(sampler)))


def split_skipping(sampler: Any) -> tuple[Any, int]:
    """Returns the sampler without Accelerate's `skip_first_batches`, and the number skipped."""
    if _framework_name(sampler) != "SkipBatchSampler":
        return sampler, 0
    whole, skipped = split_skipping(sampler.batch_sampler)
    return whole, skipped + sampler.skip_batches


def may_draw_from_globals(sampler: object) -> bool:
    drawing = (layer for layer in layers(sampler) if isinstance(layer, _DRAWING_SAMPLERS))
    shared = None, torch.default_generator
    return not is_known(sampler) or any(layer.generator in shared for layer in drawing)


def counts_several_ranks(sampler: object) -> bool:
    names = "num_replicas", "world_size"
    counts = (getattr(layer, name, None) for layer in layers(sampler) for name in names)
    return any(isinstance(count, int) and count > 1 for count in counts)


def rank_of(sampler: object) -> tuple[int, int]:
    """Returns the rank and the world size. The sampler's own may be a data-parallel group's."""
    for layer in layers(sampler):
        rank, ranks = getattr(layer, "rank", None), getattr(layer, "num_replicas", None)
        if isinstance(rank, int) and isinstance(ranks, int) and 0 <= rank < ranks:
            return rank, ranks
    return process_rank()


def copy_sampler(sampler: Any, dataset: object, memo: dict[int, Any]) -> Any:
    """Copies the sampler for a dry run. The copy shares its datasets with the original."""
    shared = [dataset, torch.default_generator]
    shared += [value for value in _attributes(sampler) if isinstance(value, data.Dataset)]
    for item in shared:
        memo[id(item)] = item
    try:
        return copy.deepcopy(sampler, memo)
    except Exception as error:
        raise TypeError(
            f"looking ahead must not use up the sampler, and this {type(sampler).__name__} cannot "
            f"be copied ({error}). Make it a class whose __iter__ starts afresh, or give it a "
            "__deepcopy__ method."
        ) from error


def epoch_of(sampler: object) -> int | None:
    epochs = (getattr(layer, "epoch", None) for layer in layers(sampler))
    return next((epoch for epoch in epochs if isinstance(epoch, int)), None)


def tell_epoch(sampler: object, epoch: int) -> bool:
    """Returns whether some layer has a `set_epoch`."""
    for layer in layers(sampler):
        if callable(getattr(layer, "set_epoch", None)):
            layer.set_epoch(epoch)
            return True
    return False


def restore_epoch(sampler: object, epoch: int) -> None:
    """Like `tell_epoch`, but it also reaches a sampler that counts its own epochs."""
    if not tell_epoch(sampler, epoch):
        for layer in layers(sampler):
            if isinstance(getattr(layer, "__dict__", {}).get("epoch"), int):
                layer.epoch = epoch
                return


def states_of(sampler: object) -> list[Any]:
    return [copy.deepcopy(layer.state_dict()) for layer in _stateful(sampler)]


def idle_states_of(sampler: object) -> list[Any]:
    """Like `states_of`, between passes. Some samplers raise if they are asked before they run."""
    try:
        return states_of(sampler)
    except Exception:
        return []


def load_states(sampler: object, states: list[Any]) -> None:
    for layer, state in zip(_stateful(sampler), states, strict=False):
        layer.load_state_dict(copy.deepcopy(state))


def is_in_states(sampler: object, states: list[Any]) -> bool:
    return bool(to_plain([layer.state_dict() for layer in _stateful(sampler)]) == to_plain(states))


def generator_origins(sampler: object) -> list[str]:
    """Returns digests of its generators, which show whether ranks have seeded them alike."""
    packed = map(pack_generator, _generators(sampler))
    return [hashlib.blake2b(text, digest_size=8).hexdigest() for text in packed]


def save_generators(sampler: object, origins: list[str]) -> list[str]:
    """Returns each as `origin:state`, where the state is JSON, deflated, in Base64."""
    packed = (
        base64.b64encode(zlib.compress(pack_generator(g))).decode() for g in _generators(sampler)
    )
    return [f"{_origin(origins, number)}:{text}" for number, text in enumerate(packed)]


def load_generators(sampler: object, saved: list[str], origins: list[str]) -> bool:
    """Returns False if one was left alone, because the state may be another rank's."""
    is_alone, all_loaded = rank_of(sampler)[1] == 1, True
    for number, (generator, entry) in enumerate(zip(_generators(sampler), saved, strict=False)):
        origin, _, text = entry.partition(":")
        if not is_alone and origin != _origin(origins, number):
            all_loaded = False
            continue
        try:
            unpack_generator(generator, zlib.decompress(base64.b64decode(text)))
        except (zlib.error, LookupError, TypeError, ValueError, RuntimeError) as error:
            raise damaged_state_error(
                f"the sampler's generator cannot take its part ({error})"
            ) from error
    return all_loaded


class SamplerBackup:
    """Undoes what the start of a pass did to a sampler, but not what others have done since."""

    def __init__(self, sampler: object) -> None:
        self._sampler = sampler
        self._attributes = [vars(own) for own in layers(sampler) if hasattr(own, "__dict__")]
        self._before = self._after = list(map(dict, self._attributes))
        self._generators = [(own, pack_generator(own)) for own in _generators(sampler)]
        self._states = idle_states_of(sampler)
        # A sampler may shuffle its own list in place.
        lists = () if is_known(sampler) else _attributes(sampler)
        self._lists = [(own, list(own)) for own in lists if type(own) is list]
        self._moved = [packed for _, packed in self._generators]

    def note_progress(self) -> None:
        """Call it once the pass has started. What changes after this is somebody else's doing."""
        self._after = list(map(dict, self._attributes))
        self._moved = [pack_generator(own) for own, _ in self._generators]
        self._lists = [(own, old) for own, old in self._lists if not _are_same(own, old)]

    def was_changed(self) -> bool:
        """Whether something has changed it since `note_progress`, such as its own `set_epoch`."""
        return any(self._changes()) or self._moved != [
            pack_generator(own) for own, _ in self._generators
        ]

    def restore(self) -> None:
        changes = self._changes()
        pairs = zip(self._generators, self._moved, strict=True)
        packed = [
            old if pack_generator(own) == moved else pack_generator(own)
            for (own, old), moved in pairs
        ]
        load_states(self._sampler, self._states)
        for own, before, changed in zip(self._attributes, self._before, changes, strict=True):
            own.clear()
            own.update(before | changed)
        for (generator, _), state in zip(self._generators, packed, strict=True):
            unpack_generator(generator, state)
        for own_list, old in self._lists:
            own_list[:] = old

    def _changes(self) -> list[dict[str, Any]]:
        return [
            {name: value for name, value in own.items() if after.get(name, own) is not value}
            for own, after in zip(self._attributes, self._after, strict=True)
        ]


def _is_torchs(sampler: object) -> bool:
    return type(sampler) in (data.BatchSampler, *_TORCH_SAMPLERS)


def _framework_name(sampler: object) -> str:
    """Goes by names, so that no framework need be imported."""
    kind = type(sampler)
    return kind.__name__ if kind.__module__.partition(".")[0] in _FRAMEWORKS else ""


def _wrapped(sampler: Any) -> Any:
    for name in (_FRAMEWORK_SAMPLERS.get(_framework_name(sampler)) or "sampler").split("."):
        sampler = getattr(sampler, name, None)
    return sampler


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _origin(origins: list[str], number: int) -> str:
    return origins[number] if number < len(origins) else ""


def _attributes(sampler: object) -> list[Any]:
    return [v for layer in layers(sampler) for v in getattr(layer, "__dict__", {}).values()]


def _stateful(sampler: object) -> list[Any]:
    names = "state_dict", "load_state_dict"
    return [s for s in layers(sampler) if all(callable(getattr(s, name, None)) for name in names)]


def _generators(sampler: object) -> list[Any]:
    """Returns the generators that it owns. The global ones are seeded for each pass."""
    shared = torch.default_generator, np.random.mtrand._rand
    return [
        value
        for value in _attributes(sampler)
        if type(value) in GENERATORS and not any(value is generator for generator in shared)
    ]
