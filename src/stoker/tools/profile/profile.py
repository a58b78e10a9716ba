"""What `loader.profile()` returns."""

from collections.abc import Iterator
from dataclasses import replace

from stoker.errors import printable
from stoker.io import fetchers
from stoker.tools.profile.advice import advise
from stoker.tools.profile.costs import Cost, Kind, Lane, microseconds, time_text, total
from stoker.tools.profile.findings import Findings
from stoker.tools.profile.model import Model
from stoker.tools.text import clipped, table, wrapped

_WIDTH, _BAR, _LONGEST_NAME = 96, 20, 52


class Profile:
    """Prints as a table of where the time goes, and the one change that would help most."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        advice = advise(findings)
        lines = [_table(findings), ""]
        change = f"What to change: {advice.change}."
        for paragraph in (*_speeds(findings), *_notes(findings), "", change, advice.basis):
            lines += wrapped(paragraph, _WIDTH) or [""]
        lines += [f"    {printable(line)}" for line in advice.lines]
        self._text = "\n".join(lines)

    def __repr__(self) -> str:
        return self._text


def _unit(findings: Findings) -> str:
    return "image" if findings.plan.options.batched else "item"


def _table(findings: Findings) -> str:
    whole = total(cost for cost in findings.steps.costs if cost.seconds > 0) or 1

    def row(cost: Cost) -> tuple[str, ...]:
        share = cost.seconds / whole
        name = clipped(cost.name, _LONGEST_NAME)
        bar = "#" * round(share * _BAR)
        return name, _where(findings, cost.lane), microseconds(cost.seconds), f"{share:.0%}", bar

    heading = "step", "runs", f"us/{_unit(findings)}", "share", ""
    ending = "total", "", microseconds(total(findings.steps.costs)), "", ""
    return table([heading, *map(row, findings.steps.costs), ending], right=(2, 3))


def _where(findings: Findings, lane: Lane) -> str:
    plan = findings.plan
    count = {
        Lane.NATIVE: plan.options.threads,
        Lane.PYTHON: plan.workers,
        Lane.FETCH: fetchers.COUNT,
    }.get(lane)
    return f"{lane.value} x{count}" if count else lane.value


def _speeds(findings: Findings) -> Iterator[str]:
    unit, size = _unit(findings), findings.steps.batch_size
    if pace := findings.pace:
        yield (
            f"Alone, the loader gave {size / pace.seconds:,.0f} {unit}s a second, after "
            f"{time_text(pace.first_batch)} for the first batch."
        )
    else:
        seconds = replace(Model.of(findings), loop=0).seconds
        yield f"By these times, the loader alone would give {1 / seconds:,.0f} {unit}s a second."
    if waits := findings.waits:
        yield (
            f"The loop waited for data {waits.share:.0%} of the time in its latest pass: "
            f"{time_text(waits.later)} of {time_text(waits.span)}, over {waits.batches - 1:,} "
            f"batches. Before those it waited {time_text(waits.first)} for the first."
        )
    else:
        yield "Call profile() during or after training to see how much the loop waits for data."


def _notes(findings: Findings) -> Iterator[str]:
    caching, kinds = findings.caching, {cost.kind for cost in findings.steps.costs}
    method = f"Times are one thread's, from {findings.steps.timed:,} samples."
    if Kind.NATIVE_STEP in kinds:
        method += " Native steps are fused: each has the time that it adds to those before it."
    yield method
    if caching.stores.shelves:
        note = f"The cache has {findings.steps.hit_share:.0%} of the samples."
        if findings.is_cache_filling:
            note += f" When it is full, the total is {time_text(total(findings.steps.cached))}."
        yield note
    if Kind.DECODE in kinds and (seeks := caching.stores.seeks) and not seeks.records:
        yield "No seek points are known yet. With them, later epochs decode crops faster."
