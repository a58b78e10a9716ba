"""What `loader.profile()` returns: the measurements and the advice as text."""

from collections.abc import Iterator
from dataclasses import replace

from stoker.io import concurrency
from stoker.tools.profile.advice import Advice, advise
from stoker.tools.profile.costs import Phase, Resource, microseconds, time_text, total
from stoker.tools.profile.measure import Measurements
from stoker.tools.profile.model import TimeModel
from stoker.tools.text import clipped, table, wrapped

_WIDTH, _LONGEST_BAR, _LONGEST_NAME = 96, 20, 52
# The table has a column for waiting if that takes this share of the time.
_NOTABLE_WAITING = 0.02


class Profile:
    """Prints as a table of where the time goes, and the one change that would help most."""

    def __init__(self, measured: Measurements) -> None:
        self._measured = measured
        advice = _advice_lines(advise(measured))
        lines = [_table(measured), ""]
        for paragraph in (*_speeds(measured), *_notes(measured), "", *advice):
            lines += wrapped(paragraph, _WIDTH) or [""]
        self._text = "\n".join(lines)

    def __repr__(self) -> str:
        return self._text


def _unit(measured: Measurements) -> str:
    return "image" if measured.plan.options.batched else "item"


def _table(measured: Measurements) -> str:
    costs = measured.steps.costs
    whole = total(costs) or 1
    waiting = sum(cost.waiting for cost in costs)
    rows = [["step", "runs", f"us/{_unit(measured)}", "waiting", "share", ""]]
    for cost in costs:
        share = cost.seconds / whole
        name, where = clipped(cost.name, _LONGEST_NAME), _where(measured, cost.resource)
        times = microseconds(cost.seconds), microseconds(cost.waiting) if cost.waiting else ""
        rows.append([name, where, *times, f"{share:.0%}", "#" * round(share * _LONGEST_BAR)])
    rows.append(["total", "", microseconds(total(costs)), microseconds(waiting), "", ""])
    if waiting >= _NOTABLE_WAITING * whole:
        return table(rows, right=(2, 3, 4))
    return table([row[:3] + row[4:] for row in rows], right=(2, 3))


def _where(measured: Measurements, resource: Resource) -> str:
    count = {
        Resource.NATIVE: measured.plan.options.threads,
        Resource.PYTHON: measured.plan.workers,
        Resource.FETCH: concurrency.MAX_THREADED_REQUESTS,
    }.get(resource)
    return f"{resource.value} x{count}" if count else resource.value


def _speeds(measured: Measurements) -> Iterator[str]:
    unit, size = _unit(measured), measured.steps.batch_size
    if pace := measured.pace:
        yield (
            f"Alone, the loader gave {size / pace.seconds:,.0f} {unit}s a second, after "
            f"{time_text(pace.first_batch)} for the first batch."
        )
    else:
        seconds = replace(TimeModel.of(measured), loop=0).seconds
        yield f"By these times, the loader alone would give {1 / seconds:,.0f} {unit}s a second."
    if waits := measured.waits:
        yield (
            f"The loop waited for data {waits.share:.0%} of the time in its latest pass: "
            f"{time_text(waits.later)} of {time_text(waits.span)}, over {waits.batches - 1:,} "
            f"batches. Before those it waited {time_text(waits.first)} for the first."
        )
    else:
        yield "Call profile() during or after training to see how much the loop waits for data."


def _notes(measured: Measurements) -> Iterator[str]:
    stores, steps = measured.cache.stores, measured.steps
    phases = {cost.phase for cost in steps.costs}
    method = f"Times are one thread's, from {steps.sample_count:,} samples."
    if Phase.NATIVE_STEP in phases:
        method += " Native steps are fused: each has the time that it adds to those before it."
    if Phase.RECORDED in phases:
        method += " A recorded call only notes what to do, and the core makes the pixels later"
        method += ", decoding included." if steps.caching else "."
    yield method
    for call in steps.forcing_calls.values():
        yield f"Pillow needed real pixels for {call.text}."
    if stores.pixel_caches or (steps.caching and stores.recorded.pixels):
        note = f"The cache has {steps.hit_share:.0%} of the samples."
        if measured.is_cache_filling:
            note += f" When it is full, the total is {time_text(total(steps.cached))}."
        yield note
    seeks = stores.seeks if Phase.DECODE in phases else None
    if steps.recorded_size and not measured.will_be_cached:
        seeks = seeks or stores.recorded.seeks
    if seeks and not seeks.records:
        yield "No seek points are known yet. With them, later epochs decode crops faster."


def _advice_lines(advice: Advice) -> Iterator[str]:
    yield f"What to change: {advice.change}."
    yield advice.basis
    if advice.arguments:
        arguments = (f"{name}={value!r}" for name, value in advice.arguments.items())
        yield f"Give the loader {' and '.join(arguments)}."
    if advice.page:
        yield f"See docs/{advice.page}."
