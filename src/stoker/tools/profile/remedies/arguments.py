"""Remedies that change the loader's arguments, and no batch."""

import math
from collections.abc import Iterator
from dataclasses import replace

from torch.utils.data import IterableDataset

from stoker import system
from stoker.cache.settings import size_text
from stoker.order.stream.source import StreamSource
from stoker.tools.profile.costs import Cost, Kind, Lane, time_text, total
from stoker.tools.profile.findings import Findings
from stoker.tools.profile.model import Model
from stoker.tools.profile.remedies.remedy import Advice, Remedy, loader_line
from stoker.tools.text import counted

# About what it takes the loop to get a batch from a worker.
_TRIP_SECONDS = 1e-3
_ROOM_TO_SPARE = 1.1
_READERS_FOR_EACH_CPU = 4


def workers(findings: Findings, model: Model) -> Iterator[Remedy]:
    if not findings.plan.has_python or model.workers >= model.cpus:
        return
    share = model.share(lambda cost: cost.lane is Lane.PYTHON and cost.kind is not Kind.SAVING)
    where = (
        f"in {counted(model.workers, 'worker')}" if model.workers else "on the loop's own thread"
    )
    basis = f"Python steps take {share:.0%} of the time, {where}, and {model.cpus} CPUs are usable."
    advice = Advice("workers", "use more workers", basis, _worker_lines(model.cpus))
    trip = Cost(Kind.TRANSFER, "", Lane.LOOP, _TRIP_SECONDS / findings.steps.batch_size)
    costs = [*model.costs, *([] if model.workers else [trip])]
    yield _for_iterables(findings, advice), replace(model, workers=model.cpus, costs=costs)


def threads(findings: Findings, model: Model) -> Iterator[Remedy]:
    if findings.plan.uses_core and model.threads < model.cpus:
        given = counted(model.threads, "thread")
        basis = f"The native steps have {given}, and {model.cpus} CPUs are usable."
        advice = Advice(
            "threads", "use more threads", basis, (loader_line(f"threads={model.cpus}"),)
        )
        yield advice, replace(model, threads=model.cpus)


def cache(findings: Findings, model: Model) -> Iterator[Remedy]:
    needs = findings.caching.needs
    size = sum(need.size for need in needs)
    if not needs or findings.will_be_cached:
        return
    room = _rounded_up(_ROOM_TO_SPARE * sum(need.safe_size for need in needs) + (1 << 20))
    folder = findings.cache_settings.folder
    fits = size <= system.available_memory() // system.local_ranks() // 2
    arguments = f'cache="{room}"' + (
        "" if fits or folder else ', cache_dir="folder/on/a/fast/disk"'
    )
    basis = (
        f"Cached, an image took {time_text(total(findings.steps.cached))} instead of "
        f"{time_text(total(findings.steps.costs))}. All of them take about {size_text(size)}"
        f"{'' if fits or folder else ', which is too much for the memory'}. The first epoch fills "
        "the cache, and batches stay the same."
    )
    advice = Advice(
        "cache", "give the cache room for every image", basis, (loader_line(arguments),)
    )
    yield advice, replace(model, costs=findings.steps.cached)


def storage(findings: Findings, model: Model) -> Iterator[Remedy]:
    reads = [cost for cost in model.costs if cost.kind is Kind.READ]
    share = model.share(lambda cost: cost.kind is Kind.READ)
    if share < 0.5:
        return
    basis = (
        f"Reading takes {time_text(total(reads))} for each image, {share:.0%} of the time. That is "
        "waiting, so it pays to have more readers than CPUs. So does a copy on a local disk."
    )
    count = max(_READERS_FOR_EACH_CPU * model.cpus, 2 * model.workers, 2 * model.threads)
    change = "the storage is slow, so read more files at once"
    lane = max(reads, key=lambda cost: cost.seconds).lane
    if lane is Lane.FETCH:
        if findings.cache_settings.folder is None:
            basis = f"Fetching takes {time_text(total(reads))} for each image, in every epoch."
            line = loader_line('cache_dir="folder/on/a/local/disk"')
            advice = Advice("storage", "keep the remote files on a local disk", basis, (line,))
            yield advice, model.with_faster(lambda cost: cost.kind is Kind.READ, 0)
    elif lane is Lane.NATIVE:
        advice = Advice("storage", change, basis, (loader_line(f"threads={count}"),))
        # The storage may be at its limit already, so only a part of the gain is counted on.
        yield advice, replace(model, threads=2 * model.threads)
    else:
        advice = _for_iterables(findings, Advice("storage", change, basis, _worker_lines(count)))
        yield advice, replace(model, workers=max(count // 2, model.cpus + 1))


def _for_iterables(findings: Findings, advice: Advice) -> Advice:
    dataset = findings.plan.program.dataset
    is_plain = isinstance(dataset, IterableDataset) and not isinstance(dataset, StreamSource)
    if not is_plain or findings.plan.workers > 1:
        return advice
    caution = (
        "Each worker runs all of an iterable, so it must take its own share by get_worker_info(), "
        "or be a stoker.Stream; otherwise every item comes once for each worker."
    )
    return replace(advice, basis=f"{advice.basis} {caution}")


def _worker_lines(count: int) -> tuple[str, ...]:
    return (loader_line(f"num_workers={count}, persistent_workers=True"),)


def _rounded_up(size: float) -> str:
    unit, name = (1e9, "GB") if size >= 5e9 else (1e6, "MB")
    return f"{math.ceil(size / unit)}{name}"
