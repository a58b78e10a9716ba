"""What `loader.explain()` returns."""

from stoker.cache.policy import CachePolicy
from stoker.errors import printable
from stoker.frontend.held import held_transforms, images_line
from stoker.plan import Plan, Runs
from stoker.runtime.counters import Counters
from stoker.runtime.device.stage import DevicePlan
from stoker.tools.explain.caching import caching_notes
from stoker.tools.explain.device import device_notes, placements
from stoker.tools.text import some, table


class Explanation:
    """Prints as a table. `native` is True when no pixel step runs in Python."""

    def __init__(
        self, plan: Plan, tally: Counters, caching: CachePolicy, outlook: DevicePlan | None = None
    ) -> None:
        self.native = all(p.runs is not Runs.PYTHON for p in plan.placements if p.touches_pixels)
        rows = [(p.step, _where(plan, p.runs), p.reason) for p in placements(plan, outlook)]
        if (destination := plan.options.destination) and destination.transform is not None:
            name = f"batch_transform={printable(destination.transform_name)}"
            rows.append((name, Runs.PYTHON.value, "in the loop's process, under the batch's seed"))
        notes = *_notes(plan, tally), *caching_notes(caching, tally), *_stand_in_notes(plan)
        notes += tuple(device_notes(plan, outlook, tally))
        self._text = "\n".join([table([("step", "runs", "why"), *rows]), "", *notes])

    def __repr__(self) -> str:
        return self._text


def _where(plan: Plan, runs: Runs) -> str:
    if runs is Runs.DEVICE:
        return str(runs.value)
    count = plan.workers if runs is Runs.PYTHON else plan.options.threads * plan.uses_core
    return f"{runs.value} x{count}" if count else runs.value


def _notes(plan: Plan, tally: Counters) -> list[str]:
    notes = []
    if plan.options.num_workers and not plan.workers:
        notes.append("No worker processes are started, because no step runs in Python.")
    if not plan.options.num_workers and plan.has_python:
        notes.append("Python steps run on the calling thread; num_workers moves them to processes.")
    if tally != Counters():
        notes.append(
            f"Samples so far: {tally.core:,} read natively, {tally.pillow:,} decoded by Pillow for "
            f"the native steps, {tally.python:,} made by the dataset itself."
        )
    if tally.fused:
        notes.append(f"Stand-ins have run the native kernels {tally.fused:,} times.")
    return notes


def _stand_in_notes(plan: Plan) -> list[str]:
    paths = [printable(path) for path, _ in held_transforms(plan.program)]
    if not paths:
        return []
    listed = some(paths, 6)
    notes = [
        f"Replaced in each worker by a stand-in that runs the native kernels: {listed}."
        if plan.workers
        else f"With num_workers of 1 or more, a stand-in would run the native kernels for {listed}."
    ]
    unknown = (branch.dataset for branch in plan.program.branches if branch.obstacle)
    if line := next(filter(None, (images_line(dataset, paths[0]) for dataset in unknown)), None):
        notes.append(
            f"Decoding stays in Python. To make that native too, use\n    {printable(line)}"
        )
    return notes
