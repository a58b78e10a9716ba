"""Works out the prepared loader's arguments from a loader and an Accelerator, or refuses them."""

import inspect
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from accelerate.utils import gather_object

from stoker.loader import DataLoader
from stoker.order import samplers
from stoker.order.ordering import Ordering
from stoker.order.ranks import shard_of


def arguments_for(accelerator: Accelerator, loader: DataLoader[Any]) -> dict[str, Any]:
    ordering = loader._ordering()
    shard = _shard(accelerator, loader)
    ranks = (shard_of(shard) or (0, 1))[1]
    _check_settings(accelerator)
    _check_sampler(ordering, ranks)
    if ordering.is_iterable and ranks > 1:
        _check_iterable(accelerator, ordering)
    arguments = _own_arguments(loader, ordering)
    arguments.update(shard=shard, device=_device(accelerator, loader))
    if loader._option_values["seed"] is None:
        arguments["seed"] = accelerator.dataloader_config.data_seed
    if accelerator.split_batches and ranks > 1:
        if ordering.batch_size is None or ordering.batch_size % ranks:
            raise ValueError(
                f"split_batches=True needs a batch size that the {ranks} processes divide, but it "
                f"is {ordering.batch_size}. Change one of the two."
            )
        if ordering.is_own:
            arguments["batch_size"] = ordering.batch_size // ranks
    if shard is True and ranks > 1:
        _check_agreement(arguments["seed"], ordering)
    return arguments


def _own_arguments(loader: DataLoader[Any], ordering: Ordering) -> dict[str, Any]:
    names = inspect.signature(DataLoader).parameters.keys() - {"shuffle"}
    options = loader._option_values
    arguments = {
        name: options[name] if name in options else getattr(loader, name) for name in names
    }
    if ordering.sampler is None:
        shuffle = bool(options.get("shuffle")) if ordering.is_iterable else ordering.shuffle
        return arguments | {"shuffle": shuffle, "sampler": None, "batch_sampler": None}
    if ordering.is_batch_sampler and loader.batch_size is None:
        return arguments | {"batch_size": 1, "sampler": None}
    return arguments | {"batch_sampler": None}


def _shard(accelerator: Accelerator, loader: DataLoader[Any]) -> bool | tuple[int, int]:
    shard: bool | tuple[int, int] = loader._option_values["shard"]
    if not isinstance(shard, bool) or accelerator.num_processes == 1:
        return shard
    mesh = accelerator._prepare_device_mesh()
    names = mesh.mesh_dim_names if mesh else ()
    if shared := [name for name in names if name in ("tp", "cp") and mesh[name].size() > 1]:
        raise ValueError(
            f"with {shared[0]!r} parallelism several processes need the same batches. Give the "
            "loader shard=(rank, world_size) of the data-parallel group."
        )
    return True


def _device(accelerator: Accelerator, loader: DataLoader[Any]) -> Any:
    """Transforms on a device may round differently, so only a loader that names one gets one."""
    given = loader._option_values["device"]
    if given is None or not accelerator.device_placement:
        return given
    named, own = torch.device(given), accelerator.device
    if named.type != own.type or named.index not in (None, own.index or 0):
        raise ValueError(
            f"the loader has device={given!r}, but this process trains on {own}. Pass "
            "device=accelerator.device, or none."
        )
    return own


def _check_settings(accelerator: Accelerator) -> None:
    if accelerator.dispatch_batches:
        raise ValueError(
            "dispatch_batches=True is not supported: with stoker each process loads its own "
            "batches. Leave it out of the DataLoaderConfiguration."
        )
    if accelerator.distributed_type in (DistributedType.XLA, DistributedType.MEGATRON_LM):
        raise ValueError(
            f"{accelerator.distributed_type.value} is not supported, because it needs a loader of "
            "its own. Use accelerator.prepare() with torch's DataLoader."
        )


def _check_sampler(ordering: Ordering, ranks: int) -> None:
    for layer in samplers.layers(ordering.sampler):
        if hasattr(layer, "num_replicas"):
            raise ValueError(
                f"the loader's {type(layer).__name__} shards the dataset, and prepare() would "
                "shard it again. Remove the sampler, and pass shuffle=True if it shuffled."
            )
    if ranks > 1 and ordering.sampler is not None and not ordering.is_batch_sampler:
        raise ValueError(
            "a sampler with batch_size=None cannot be shared out among processes. Pass a "
            "batch_size or a batch_sampler."
        )


def _check_iterable(accelerator: Accelerator, ordering: Ordering) -> None:
    if not ordering.is_stream:
        raise ValueError(
            f"{type(ordering.dataset).__name__} is an iterable dataset, which every process would "
            "read whole. Wrap it in stoker.Stream."
        )
    if accelerator.even_batches and not ordering.drop_last:
        raise ValueError(
            "the last batches of a Stream differ in size between processes, and a gather needs "
            "them equal. Pass drop_last=True to the loader, or, if you gather no tensor with a row "
            "for each sample, even_batches=False to the DataLoaderConfiguration."
        )


def _check_agreement(seed: int | None, ordering: Ordering) -> None:
    """Scripts often seed by rank. The shares would then overlap, and nothing would show it."""
    seeds, origins = zip(
        *gather_object([(seed, samplers.generator_origins(ordering.sampler))]), strict=True
    )
    if len(set(seeds)) > 1:
        raise ValueError(
            f"the processes share out one order, but their loaders have the seeds {list(seeds)}. "
            "Give them all the same seed."
        )
    if any(origin != origins[0] for origin in origins):
        raise ValueError(
            "the processes share out one order, but the sampler's generator differs between them. "
            "Seed it alike in all, or give the sampler no generator."
        )
