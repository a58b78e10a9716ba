"""Choosing the one change that would help most.

Each function in `_REMEDIES` yields the changes of one kind that apply, each with a model of the
loader after it. The change with the fastest model wins.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile

import torch
from torch.utils.data import IterableDataset

from stoker.cache.settings import format_size
from stoker.frontend.pipeline import Step
from stoker.frontend.torchvision.registry import RULES
from stoker.order.stream.source import StreamSource
from stoker.system import resources
from stoker.tools.profile.costs import (
    OWN_COLLATE,
    REAL_PIXELS,
    Cost,
    Phase,
    Resource,
    time_text,
    total,
)
from stoker.tools.profile.measure import Measurements
from stoker.tools.profile.model import RowFilter, TimeModel, idle_seconds
from stoker.tools.text import counted

# A loop that waits for a smaller share of its time needs nothing.
_HARDLY_WAITS = 0.05
_LEAST_GAIN = 1.1
# About what it takes the loop to get a batch from a worker.
_ROUND_TRIP_SECONDS = 1e-3
_CACHE_MARGIN = 1.1
# The size of recorded calls' pixels is known from few samples only.
_RECORDED_MARGIN = 1.4
_READERS_A_CPU = 4
# Native code takes about this part of the time that Pillow and torchvision take.
_NATIVE_FACTOR = 0.25
# What rewriting a slow function is assumed to leave of its time. A sure gain thus comes first.
_REWRITE_FACTOR = 0.6
# What is left of the time to make a large image's pixels, if the core may make it small at once.
_UNFORCED_FACTOR = 0.5
# Up to this share of the time, the rest of a `__getitem__` is taken for glue that `Images` spares.
_GLUE_SHARE = 0.25
_CONVERSIONS = "ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype", "Normalize"
_ARGUMENTS_PAGE = "reference.md#dataloader"


@dataclass(frozen=True)
class Advice:
    code: str
    # Completes the sentence "What to change: ...".
    change: str
    basis: str
    # The page of the manual that says more, and the loader's arguments that make the change.
    page: str = ""
    arguments: Mapping[str, object] = field(default_factory=dict)


Remedy = tuple[Advice, TimeModel]


def advise(measured: Measurements) -> Advice:
    if advice := _advise_from_waits(measured):
        return advice
    model = TimeModel.of(measured)
    if measured.will_be_cached:
        # Every epoch but the first will find its samples in the cache.
        model = replace(model, costs=measured.steps.cached)
    gains = [
        (model.seconds / after.seconds, advice)
        for remedy in _REMEDIES
        for advice, after in remedy(measured, model)
    ]
    gain, advice = max(gains, key=lambda pair: pair[0], default=(0, None))
    if advice is None or gain < _LEAST_GAIN:
        return _advise_nothing(measured, model)
    if measured.is_cache_filling:
        return replace(advice, basis=f"{advice.basis} These figures are for a full cache.")
    return advice


def _advise_from_waits(measured: Measurements) -> Advice | None:
    if (waits := measured.waits) is None:
        return None
    first_share = waits.first / (waits.first + waits.span)
    restarts = measured.plan.workers and not measured.persistent_workers
    if restarts and first_share > _HARDLY_WAITS and waits.first > waits.later:
        basis = (
            f"The first batch took {time_text(waits.first)}, {first_share:.0%} of the latest pass, "
            "and longer than the waits for all the others. Each pass starts its workers anew."
        )
        change, arguments = "keep the workers between epochs", {"persistent_workers": True}
        return Advice("persistent-workers", change, basis, _ARGUMENTS_PAGE, arguments)
    if waits.share < _HARDLY_WAITS:
        basis = f"A loader that took no time would save {waits.share:.1%} of it."
        return Advice("nothing", "nothing, since the loop hardly waits", basis)
    return None


def _advise_nothing(measured: Measurements, model: TimeModel) -> Advice:
    if measured.is_cache_filling:
        basis = (
            f"Once an epoch has filled it, an image takes {time_text(total(model.costs))} "
            f"instead of {time_text(total(measured.steps.costs))}."
        )
        return Advice("cache-filling", "nothing, since the cache is still filling", basis)
    pace = measured.pace
    alone = pace.seconds / measured.steps.batch_size if pace else replace(model, loop=0).seconds
    if alone < model.loop:
        basis = (
            f"As it stands it needs {time_text(alone)} for each image, and the loop takes "
            f"{time_text(model.loop)}. If it still waits in the next epoch, the two are competing "
            "for the CPUs."
        )
        return Advice("keeps-up", "nothing, since the loader can keep up with the loop", basis)
    largest = max(model.costs, key=lambda cost: cost.seconds)
    share = model.share(largest.__eq__)
    basis = f"The largest part is {largest.name}, with {share:.0%} of the time."
    is_decoding = largest.phase is Phase.RECORDED and measured.steps.recorded_size > 0
    if is_decoding or largest.phase is Phase.DECODE:
        basis += " Smaller files would decode faster, but are other pixels."
    cpus = counted(model.cpus, "CPU")
    change = f"nothing in the loader. It would be much faster only on over {cpus}"
    return Advice("more-cpus", change, basis)


# These remedies change the loader's arguments, and no batch.


def _enlarge_cache(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    estimates, steps = measured.cache.estimates, measured.steps
    size = sum(estimate.size for estimate in estimates) + steps.recorded_size
    if not size or measured.will_be_cached:
        return
    room = _CACHE_MARGIN * sum(estimate.safe_size for estimate in estimates) + (1 << 20)
    room += _RECORDED_MARGIN * steps.recorded_size
    unit, name = (1e9, "GB") if room >= 5e9 else (1e6, "MB")
    arguments = {"cache": f"{math.ceil(room / unit)}{name}"}
    basis = (
        f"Cached, an image took {time_text(total(steps.cached))} instead of "
        f"{time_text(total(steps.costs))}. All of them take about {format_size(size)}"
    )
    fits = size <= resources.available_memory() // resources.local_ranks() // 2
    if not fits and not measured.cache_settings.folder:
        arguments["cache_dir"] = "folder/on/a/fast/disk"
        basis += ", which is too much for the memory"
    basis += ". The first epoch fills the cache, and batches stay the same."
    advice = Advice(
        "cache", "give the cache room for every image", basis, "guides/cache.md", arguments
    )
    yield advice, replace(model, costs=steps.cached)


def _add_threads(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    if measured.plan.uses_core and model.threads < model.cpus:
        threads = counted(model.threads, "thread")
        basis = f"The native steps have {threads}, and {model.cpus} CPUs are usable."
        advice = Advice(
            "threads", "use more threads", basis, _ARGUMENTS_PAGE, {"threads": model.cpus}
        )
        yield advice, replace(model, threads=model.cpus)


def _add_workers(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    if not measured.plan.has_python or model.workers >= model.cpus:
        return
    share = model.share(lambda c: c.resource is Resource.PYTHON)
    workers = counted(model.workers, "worker")
    where = f"in {workers}" if model.workers else "on the loop's own thread"
    basis = f"Python steps take {share:.0%} of the time, {where}, and {model.cpus} CPUs are usable."
    advice = _with_workers(Advice("workers", "use more workers", basis), model.cpus, measured)
    yield advice, _model_with_workers(model, model.cpus, measured)


def _overlap_waiting(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    """Only the waits of threads and workers can overlap. Those of the loop's thread cannot."""
    rows = [c for c in model.costs if c.resource not in (Resource.LOOP, Resource.DEVICE)]
    seconds = sum(map(idle_seconds, rows))
    if seconds <= model.whole / 2:
        return
    longest = max(rows, key=idle_seconds)
    if longest.resource is Resource.FETCH:
        if measured.cache_settings.folder is None:
            basis = f"Fetching takes {time_text(seconds)} for each image, in every epoch."
            change = "keep the remote files on a local disk"
            arguments = {"cache_dir": "folder/on/a/local/disk"}
            advice = Advice("storage", change, basis, "guides/storage.md#object-storage", arguments)
            yield advice, model.with_faster(lambda cost: cost.phase is Phase.READ, 0)
        return
    basis = (
        f"Waiting takes {time_text(seconds)} for each image, {seconds / model.whole:.0%} of the "
        "time. It needs no processor, so it pays to have more readers than CPUs."
    )
    if longest.phase in (Phase.READ, Phase.OPEN, Phase.DECODE):
        basis += " So does a copy of the files on a local disk."
        advice = Advice("storage", "the storage is slow, so read more files at once", basis)
    else:
        advice = Advice("waiting", f"load more samples at once, since {longest.name} waits", basis)
    # The storage may be at its limit already, so the models count on only a part of the gain.
    count = max(_READERS_A_CPU * model.cpus, 2 * model.workers, 2 * model.threads)
    if longest.resource is Resource.NATIVE:
        advice = replace(advice, page=_ARGUMENTS_PAGE, arguments={"threads": count})
        yield advice, replace(model, threads=2 * model.threads)
    else:
        after = _model_with_workers(model, max(count // 2, model.cpus + 1), measured)
        yield _with_workers(advice, count, measured), after


def _with_workers(advice: Advice, count: int, measured: Measurements) -> Advice:
    dataset, basis = measured.plan.pipeline.dataset, advice.basis
    is_plain = isinstance(dataset, IterableDataset) and not isinstance(dataset, StreamSource)
    if is_plain and measured.plan.workers <= 1:
        basis += (
            " Each worker runs all of an iterable, so it must take its own share by "
            "get_worker_info(), or be a stoker.Stream; otherwise every item comes once for each "
            "worker."
        )
    arguments = {"num_workers": count, "persistent_workers": True}
    return replace(advice, basis=basis, page=_ARGUMENTS_PAGE, arguments=arguments)


def _model_with_workers(model: TimeModel, count: int, measured: Measurements) -> TimeModel:
    trip = Cost(Phase.TRANSFER, "", Resource.LOOP, _ROUND_TRIP_SECONDS / measured.steps.batch_size)
    return replace(model, workers=count, costs=[*model.costs, *([] if model.workers else [trip])])


# These remedies change the user's own code, which only the user can write.


def _use_images(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    if not measured.steps.suits_images:
        return
    steps = [cost for cost in model.costs if cost.phase in (Phase.STEP, Phase.INLINE)]
    # From the first step that has no native form, Images runs in Python as this dataset does.
    native = list(takewhile(lambda cost: _has_native_form(cost, measured), steps))
    is_all_native = len(native) == len(steps)
    if measured.steps.caching and not is_all_native:
        return
    has_native_steps = is_all_native or any(cost.name != "Image.convert" for cost in native)
    is_glue = model.share(lambda cost: cost.phase is Phase.REST) <= _GLUE_SHARE

    def is_replaced(cost: Cost) -> bool:
        is_around = cost.name == "collate" or (is_glue and cost.phase is Phase.REST)
        is_loading = cost.phase in (Phase.READ, Phase.OPEN, Phase.DECODE)
        return is_loading or cost in native or (is_all_native and is_around)

    def is_moved(cost: Cost) -> bool:
        return is_all_native and cost.phase is Phase.RECORDED

    basis = (
        f"{model.share(is_replaced):.0%} of the time goes to work that Images spares, caches or "
        "does on native threads. Give it the paths or the array, the targets, and a transform "
        "with all that __getitem__ does to an image. Its samples are (image, target) pairs, or "
        "(image, mask) with masks=."
    )
    change = "replace the hand-written dataset with stoker.Images"
    after = model.with_native(is_replaced, _NATIVE_FACTOR if has_native_steps else 1)
    # The core's work takes as long as before, but on its own threads.
    after = after.with_native(is_moved, 1)
    yield Advice("images", change, basis, "guides/datasets.md"), after


def _fix_collate(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    cost = next((cost for cost in model.costs if cost.name.startswith(OWN_COLLATE)), None)
    if cost is None or not cost.seconds:
        return
    default, basis = measured.steps.default_collate, _describe_cost(cost, model)
    factor = default.seconds / cost.seconds if default else _REWRITE_FACTOR
    if default:
        basis += f" The default takes {time_text(default.seconds)}"
        basis += " and gave the same tensors." if default.gives_the_same else ", for other results."
    if default and default.gives_the_same:
        advice = Advice("collate", f"remove {cost.name}", basis, _ARGUMENTS_PAGE)
    else:
        basis += (
            " Build each tensor once, with torch.stack: torch.cat in a loop copies the batch for "
            "every sample."
        )
        advice = Advice("collate", f"speed up {cost.name}", basis, _ARGUMENTS_PAGE)
        factor = (factor * _REWRITE_FACTOR) ** 0.5
    yield advice, model.with_faster(cost.__eq__, factor)


def _move_step(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    """A step that stoker does not know takes all the steps after it to Python."""
    tail = next(
        (leaf.python_steps for leaf in measured.plan.leaves if leaf and leaf.python_steps), None
    )
    if tail is None or tail[0].is_thread_safe:
        return
    passed = [step.name for step in takewhile(_may_be_passed, tail[1:])]
    if not passed:
        return

    def is_freed(cost: Cost) -> bool:
        return cost.phase is Phase.STEP and cost.name in passed

    # The core does their pixels already, but on the calling thread.
    are_recorded = any(cost.is_recorded for cost in filter(is_freed, model.costs))

    def is_moved(cost: Cost) -> bool:
        return are_recorded and cost.phase is Phase.RECORDED

    share = model.share(lambda c: is_freed(c) or is_moved(c) or c.phase is Phase.HAND_OVER)
    basis = (
        "It is unknown code, so the whole image is handed to Python, which calls the steps after "
        f"it too. That takes {share:.0%} of the time. Before it they run on native threads. Check "
        "that the new order means the same, or drop the step if it changes nothing."
    )
    advice = Advice(
        "move-step", f"move {tail[0].name} after {passed[-1]}", basis, "reference.md#transforms"
    )
    # Whole decoded images are no longer handed to Python, either.
    freed = model.with_faster(lambda cost: cost.phase is Phase.HAND_OVER, _NATIVE_FACTOR)
    yield advice, freed.with_native(is_freed, _NATIVE_FACTOR).with_native(is_moved, 1)


def _shrink_files(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    """For a dataset that `Images` cannot replace, such as one of pairs of images."""

    def is_resizing(cost: Cost) -> bool:
        return cost.phase is Phase.INLINE and cost.name.endswith(".resize")

    def is_decoding(cost: Cost) -> bool:
        return cost.phase is Phase.DECODE and cost.resource is Resource.PYTHON

    def is_spared(cost: Cost) -> bool:
        return is_resizing(cost) or is_decoding(cost)

    if measured.steps.suits_images or not (model.share(is_resizing) and model.share(is_decoding)):
        return
    basis = (
        f"Decoding the files and resizing them takes {model.share(is_spared):.0%} of the time, in "
        "every epoch. If the size is not random, the resized pixels can be saved with np.save, "
        "and then need neither."
    )
    change = "resize the files once, and read the copies"
    advice = Advice("shrink", change, basis, "guides/datasets.md#paths-and-arrays")
    yield advice, model.with_faster(is_spared, _NATIVE_FACTOR)


def _avoid_real_pixels(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    for name, call in measured.steps.forcing_calls.items():
        is_making, is_step = _is_named(name), _is_named(name.removeprefix(REAL_PIXELS))
        basis = (
            "That call is not recorded, so the core makes the image for it and Pillow does the "
            f"rest. Those take {model.share(is_making):.0%} and {model.share(is_step):.0%} of the "
            "time. "
        )
        if call.gets_large_images:
            basis += (
                "Make the call after the step that makes the image small, or use a recorded one."
            )
            after = model.with_faster(is_making, _UNFORCED_FACTOR)
        else:
            basis += "Use a recorded call, or rewrite it for whole batches as the batch_transform."
            after = model
        change = (
            f"move or replace {call.text}" if call.gets_large_images else f"replace {call.text}"
        )
        advice = Advice("real-pixels", change, basis, "guides/speed.md#what-needs-real-pixels")
        yield advice, after.with_faster(is_step, _REWRITE_FACTOR)


def _rewrite_code(measured: Measurements, model: TimeModel) -> Iterator[Remedy]:
    for cost in model.costs:
        # A library's recorded call leaves nothing to gain. One's own step may do more besides.
        is_recorded = cost.is_recorded and _has_native_form(cost, measured)
        is_native = cost.resource is Resource.NATIVE or is_recorded
        if not is_native and (advice := _advise_rewrite(cost)):
            advice = replace(advice, basis=f"{_describe_cost(cost, model)} {advice.basis}")
            yield advice, model.with_faster(cost.__eq__, _REWRITE_FACTOR)


def _advise_rewrite(cost: Cost) -> Advice | None:
    if cost.phase in (Phase.STEP, Phase.INLINE):
        hint = (
            "A step with a native form is several times faster. Otherwise run it after the step "
            "that makes the image small, or rewrite it for whole batches as the batch_transform."
        )
        return Advice("replace-step", f"replace {cost.name}", hint, "reference.md#transforms")
    if cost.phase is Phase.BATCH_TRANSFORM and cost.resource is Resource.LOOP:
        hint = "It runs on the loop's own thread. The loop would not wait for it on an accelerator."
        device = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        change = f"speed up or move {cost.name}"
        arguments = {"device": device.type} if device else {}
        return Advice("batch-transform", change, hint, "guides/gpu.md", arguments)
    if cost.phase is Phase.SOURCE:
        hint = "Workers cannot share it. They do share the transform, and the files of read=."
        change = "move work out of the Stream's source"
        return Advice("stream-source", change, hint, "guides/storage.md#streams")
    if cost.phase in (Phase.REST, Phase.SAMPLER):
        hint = (
            "That is your own code. Do once, in __init__, what is the same every time. To see "
            "more, run peek() under cProfile, on a loader without workers."
        )
        return Advice("own-code", f"speed up the {cost.name}", hint, "guides/speed.md#profile")
    return None


def _describe_cost(cost: Cost, model: TimeModel) -> str:
    share = model.share(cost.__eq__)
    return f"It takes {time_text(cost.seconds)} for each image, {share:.0%} of the time."


def _is_named(name: str) -> RowFilter:
    return lambda cost: cost.name == name


def _has_native_form(cost: Cost, measured: Measurements) -> bool:
    if cost.phase is Phase.INLINE:
        return REAL_PIXELS + cost.name not in measured.steps.forcing_calls
    name = cost.name.partition("(")[0].partition(" + ")[0]
    return cost.phase is Phase.STEP and any(known.__name__ == name for known in RULES)


def _may_be_passed(step: Step) -> bool:
    """A moved step must not pass a conversion, after which it would get another type."""
    return step.is_thread_safe and not step.name.startswith(_CONVERSIONS)


# Of two changes that gain the same, the earlier is advised.
_REMEDIES = (
    _use_images,
    _enlarge_cache,
    _add_threads,
    _add_workers,
    _overlap_waiting,
    _fix_collate,
    _move_step,
    _shrink_files,
    _avoid_real_pixels,
    _rewrite_code,
)
