"""What `loader.explain()` returns: a table of what runs where, and notes on caches and devices."""

from collections.abc import Iterable, Iterator

from stoker import _core
from stoker.backends.torch.windows import Place
from stoker.cache.file import CacheFile
from stoker.cache.format import empty_size
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import format_size
from stoker.cache.stores import Stores
from stoker.errors import printable
from stoker.frontend.pillow import draws
from stoker.frontend.recording.calls import CALLS
from stoker.io.sources.masks import MaskReader
from stoker.plan import Plan, Runs
from stoker.runtime.counters import Counters
from stoker.runtime.device.manager import DevicePlan
from stoker.system import facilities
from stoker.tools.text import counted, table

_BYTES_A_WINDOW = 8 * len(Place)
_MOST_CAUSES = 4
_MOST_BYTES_OF_CALLS = 384
_NOT_YET_RECORDED = "After peek() or a batch, this lists the calls in Python that ran natively."
# For the recorded calls whose hooked function is not the one that a user knows.
_CALL_NAMES = {
    "open": "JPEG and PNG decoding",
    "np.array": "conversion to an array",
    "contrast": "ImageEnhance.Contrast",
    "to_dtype": "to_dtype",
    "v2.permute_pillow": "permute_channels",
    "ToTensor+Normalize": "ToTensor with Normalize",
}


class Explanation:
    """Prints as a table. `native` is True when no pixel step runs in Python."""

    def __init__(
        self, plan: Plan, counters: Counters, cache: CachePolicy, device: DevicePlan | None = None
    ) -> None:
        self.native = all(p.runs is not Runs.PYTHON for p in plan.placements if p.touches_pixels)
        lines = [
            table([("step", "runs", "why"), *_rows(plan, device)]),
            "",
            *_worker_notes(plan),
            *_counter_notes(counters),
            *(_recording_notes(counters) if plan.has_python else ()),
            *([_NOT_YET_RECORDED] if not self.native and counters == Counters() else ()),
            *_pixel_cache_notes(cache, counters),
            *_seek_point_notes(cache, counters),
            *_download_notes(cache.stores),
            *(_device_notes(plan, device, counters) if device else ()),
            *_platform_notes(),
        ]
        self._text = "\n".join(lines)

    def __repr__(self) -> str:
        return self._text


def _rows(plan: Plan, device: DevicePlan | None) -> Iterator[tuple[str, str, str]]:
    for placement in plan.placements:
        # The plan is made before it is known whether the device has room for the dataset.
        if device and device.held and placement.reason_if_held:
            yield placement.step, Runs.DEVICE.value, placement.reason_if_held
        else:
            yield placement.step, _where(plan, placement.runs), placement.reason
    if (destination := plan.options.destination) and destination.transform is not None:
        name = f"batch_transform={printable(destination.transform_name)}"
        yield name, Runs.PYTHON.value, "in the loop's process, under the batch's seed"


def _where(plan: Plan, runs: Runs) -> str:
    if runs is Runs.DEVICE:
        return str(runs.value)
    count = plan.workers if runs is Runs.PYTHON else plan.options.threads * plan.uses_core
    return f"{runs.value} x{count}" if count else runs.value


def _worker_notes(plan: Plan) -> Iterator[str]:
    if plan.options.num_workers and not plan.workers:
        yield "No worker processes are started, because no step runs in Python."
    if not plan.options.num_workers and plan.has_python:
        yield "Python steps run on the calling thread; num_workers moves them to processes."


def _platform_notes() -> Iterator[str]:
    if gaps := "; ".join([*facilities.describe_gaps(), *_core.platform_gaps()]):
        yield f"Platform: batches are not affected, but on this system {gaps}."


def _counter_notes(counters: Counters) -> Iterator[str]:
    makers = (
        (counters.core, "read natively"),
        (counters.pillow, "decoded by Pillow for the native steps"),
        (counters.python, "made by the dataset itself"),
    )
    if counts := [f"{count:,} {how}" for count, how in makers if count]:
        yield f"Samples so far: {', '.join(counts)}."


def _recording_notes(counters: Counters) -> Iterator[str]:
    if calls := _list_calls(counters.recorded):
        yield f"Recorded in Python code and run natively: {calls}."
    causes = sorted(counters.forced.items(), key=lambda pair: -pair[1])
    for cause, count in causes[:_MOST_CAUSES]:
        yield f"Pillow needed real pixels {counted(count, 'time')}, for {printable(cause)}."
    if rest := causes[_MOST_CAUSES:]:
        times = counted(sum(count for _, count in rest), "time")
        yield f"It needed them {times} in {counted(len(rest), 'other place')}."
    if causes:
        yield "profile() shows what that costs."


def _list_calls(names: Iterable[str]) -> str:
    """Names each by its library's function. It leaves out draws, and the core's own hand-over."""
    by_library: dict[str, dict[str, None]] = {"Pillow": {}, "torchvision": {}}
    for call in map(CALLS.__getitem__, names):
        is_draw = call.rule.__module__ == draws.__name__ or call.place[1] == "make_params"
        if not is_draw and call.name != "frombytes":
            library = {"PIL": "Pillow", "cv2": "OpenCV"}.get(call.package, call.package)
            name = call.name.removeprefix("v2.") if call.name.startswith("v2.") else call.place[1]
            by_library.setdefault(library, {})[_CALL_NAMES.get(call.name, name)] = None
    lists = (f"{own}'s {', '.join(calls)}" for own, calls in by_library.items() if calls)
    return "; ".join(lists).replace("s's ", "s' ")


def _recorded_cache_text(file: CacheFile, is_all_or_nothing: bool, counters: Counters) -> str:
    shortage = _shortage_text(file, file.records + 1)
    if counters.cache_hits or _holds_pixels(file):
        return (
            f"the pixels after the recorded calls that are the same in every epoch, "
            f"{_location(file)}. It holds {format_size(file.size)}.{shortage}"
        )
    if not counters.cache_misses:
        if any(cause.startswith("decoding") for cause in counters.forced):
            return (
                "nothing is stored. Of the files that a dataset opens itself it keeps only JPEGs "
                "and PNGs, but it keeps any format for stoker.Images."
            )
        return "nothing is stored so far."
    room = f"It keeps what is the same in every epoch, in up to {format_size(file.limit)}"
    if is_all_or_nothing:
        room += ', if all of that fits. To keep a part, pass a size such as cache="8GB"'
    return f"no pixels are stored. {room}.{shortage}"


def _holds_pixels(file: CacheFile) -> bool:
    """Besides pixels, the file has a small record of each image's calls."""
    return file.size > empty_size(file.slots) + file.records * _MOST_BYTES_OF_CALLS


def _pixel_cache_notes(cache: CachePolicy, counters: Counters) -> Iterator[str]:
    if file := (recorded := cache.stores.recorded).pixels:
        yield f"Cache: {_recorded_cache_text(file, recorded.is_all_or_nothing, counters)}"
    elif not cache.stores.pixel_caches:
        yield f"Cache: no pixels are stored, because {cache.why_no_pixels}."
        return
    estimates = {estimate.leaves: estimate for estimate in cache.estimates}
    for pixels in cache.stores.pixel_caches:
        estimate, file = estimates[pixels.leaves], pixels.file
        steps = estimate.steps
        are_masks = isinstance(pixels.prefix.reader, MaskReader)
        what = "decoded masks" if are_masks else "decoded images"
        if steps:
            what = f"the {'masks' if are_masks else 'pixels'} after {printable(steps[-1])}"
        yield (
            f"Cache: {what}, {_location(file)}. It holds {file.records:,} samples in "
            f"{format_size(file.size)}. {_room_text(file, estimate.count, estimate.size)}"
        )
    if asked := counters.cache_hits + counters.cache_misses:
        yield (
            f"The latest epoch had {100 * counters.cache_hits // asked}% hits "
            f"({counters.cache_hits:,} of {asked:,})."
        )


def _seek_point_notes(cache: CachePolicy, counters: Counters) -> Iterator[str]:
    file, recorded = cache.stores.seeks, cache.stores.recorded.seeks
    if file is None and recorded is not None and recorded.records:
        file = recorded
    if file and not file.records:
        yield (
            f"Seek points: none yet. They are learnt while decoding, and kept {_location(file)}."
            f"{_shortage_text(file, 1)}"
        )
    elif file:
        yield (
            f"Seek points: {format_size(file.size)} for {file.records:,} files, {_location(file)}. "
            f"They shortened {counters.sought:,} decodes in the latest epoch."
            f"{_shortage_text(file, sum(estimate.count for estimate in cache.estimates))}"
        )
    elif cache.why_no_seek_points:
        yield f"Seek points: none, because {cache.why_no_seek_points.rstrip('.')}."


def _download_notes(stores: Stores) -> Iterator[str]:
    if not stores.group_sizes:
        # No file is remote.
        return
    for kept in stores.downloads:
        yield (
            f"Remote files: {kept.file.records:,} are kept in {printable(kept.file.path)}. "
            f"{_room_text(kept.file, kept.count, kept.size)}"
        )
    if not stores.downloads:
        yield (
            "Remote files: fetched in every epoch, unless their pixels are cached. A cache_dir= "
            "with room keeps them."
        )
    if unknown := int((stores.versions.table[1] == 0).sum()):
        yield (
            f"{unknown:,} remote objects are not cached, because their storage gives neither a "
            "checksum nor a date by which to notice a change."
        )


def _room_text(file: CacheFile, count: int, size: int) -> str:
    limit = f", of which {format_size(file.limit)} may be kept" if file.limit < size else ""
    return f"All {count:,} take about {format_size(size)}{limit}.{_shortage_text(file, count)}"


def _shortage_text(file: CacheFile, count: int) -> str:
    if file.records >= count or not file.was_held_back:
        return ""
    return " Free memory ran low, so it stopped growing. It goes on in an epoch that finds more."


def _location(file: CacheFile) -> str:
    return f"in {printable(file.path)}" if file.path else "in memory"


def _device_notes(plan: Plan, device: DevicePlan, counters: Counters) -> Iterator[str]:
    yield f"Device: {device.device}. {_traffic_text(plan, device)}"
    if plan.on_device is not None:
        writer = "one Triton kernel" if device.uses_kernel else "batched torch operations"
        yield f"Batches are written there by {writer}."
    if device.held:
        yield f"It holds the dataset in about {format_size(device.held)}, checked each epoch."
    else:
        yield f"It does not hold the dataset, because {device.why_not_held}."
    if batches := counters.batches_sent:
        yield f"The latest epoch moved {format_size(counters.bytes_sent / batches)} a batch."


def _traffic_text(plan: Plan, device: DevicePlan) -> str:
    work, count = plan.on_device, device.batch_size or 1
    if work is None:
        if device.held:
            return "A batch moves only its indices."
        return f"Finished batches are copied to it, because {_why_finished_on_cpu(plan)}."
    finished = count * device.area * work.spec.channels * work.spec.dtype.itemsize
    if device.held:
        moved = f"{format_size(count * _BYTES_A_WINDOW)} of positions"
    else:
        moved = f"{format_size(count * device.area * work.channels)} of uint8"
    what = f"A batch of {count:,}" if device.batch_size else "A sample"
    rest = "masks and targets" if any(leaf and leaf.masks for leaf in plan.leaves) else "targets"
    return f"{what} moves {moved} and its {rest}, for {format_size(finished)} of finished images."


def _why_finished_on_cpu(plan: Plan) -> str:
    destination = plan.options.destination
    if destination is not None and not destination.is_trusted:
        return "it failed the self-check"
    if plan.stacked is not None:
        return "the parts of the dataset end in different steps"
    return "the core does not write them whole"
