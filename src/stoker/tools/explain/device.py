"""What crosses to the device, for `explain()`."""

from collections.abc import Iterator
from dataclasses import replace

from stoker.backends.torch.windows import Place
from stoker.cache.settings import size_text
from stoker.plan import Placement, Plan, Runs
from stoker.runtime.counters import Counters
from stoker.runtime.device.stage import DevicePlan

_BYTES_IN_A_WINDOW = 8 * len(Place)


def placements(plan: Plan, outlook: DevicePlan | None) -> Iterator[Placement]:
    """The plan's own are for a dataset that the device does not hold."""
    for placement in plan.placements:
        if outlook and outlook.held and placement.reason_if_held:
            yield replace(placement, runs=Runs.DEVICE, reason=placement.reason_if_held)
        else:
            yield placement


def device_notes(plan: Plan, outlook: DevicePlan | None, tally: Counters) -> Iterator[str]:
    if outlook is None:
        return
    yield f"Device: {outlook.device}. {_traffic(plan, outlook)}"
    if plan.on_device is not None:
        route = "one Triton kernel" if outlook.uses_kernel else "batched torch operations"
        yield f"Batches are written there by {route}."
    if outlook.held:
        yield f"It holds the dataset in about {size_text(outlook.held)}, checked each epoch."
    else:
        yield f"It does not hold the dataset, because {outlook.why_not_held}."
    if tally.batches_sent:
        yield f"The latest epoch moved {size_text(tally.bytes_sent / tally.batches_sent)} a batch."


def _traffic(plan: Plan, outlook: DevicePlan) -> str:
    work, count = plan.on_device, outlook.batch_size or 1
    if work is None:
        if outlook.held:
            return "A batch moves only its indices."
        return f"Finished batches are copied to it, because {_why_whole(plan)}."
    finished = count * outlook.area * work.form.channels * work.form.dtype.itemsize
    if outlook.held:
        moved = f"{size_text(count * _BYTES_IN_A_WINDOW)} of positions"
    else:
        moved = f"{size_text(count * outlook.area * work.channels)} of uint8"
    what = f"A batch of {count:,}" if outlook.batch_size else "A sample"
    return f"{what} moves {moved} and its targets, for {size_text(finished)} of finished images."


def _why_whole(plan: Plan) -> str:
    destination = plan.options.destination
    if destination is not None and not destination.is_trusted:
        return "it failed the self-check"
    if plan.stacked is not None:
        return "the parts of the dataset end in different steps"
    return "the core does not write them whole"
