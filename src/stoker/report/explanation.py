"""What `loader.explain()` returns."""

from stoker.execute.tally import Tally
from stoker.plan import Plan
from stoker.report.table import table


class Explanation:
    """Prints as a table. `native` is True when no pixel step runs in Python."""

    def __init__(self, plan: Plan, tally: Tally) -> None:
        self.native = all(p.native for p in plan.placements if p.touches_pixels)
        native = f"native x{plan.options.threads}" if plan.uses_core else "native"
        python = f"python x{plan.workers}" if plan.workers else "python"
        rows = [(p.step, native if p.native else python, p.reason) for p in plan.placements]
        self._text = "\n".join([table([("step", "runs", "why"), *rows]), *_notes(plan, tally)])

    def __repr__(self) -> str:
        return self._text


def _notes(plan: Plan, tally: Tally) -> list[str]:
    notes = []
    if plan.options.num_workers and not plan.workers:
        notes.append("No worker processes are started, because no step runs in Python.")
    if not plan.options.num_workers and not all(p.native for p in plan.placements):
        notes.append("Python steps run on the calling thread; num_workers moves them to processes.")
    if tally != Tally():
        notes.append(
            f"Samples so far: {tally.core:,} read natively, {tally.pillow:,} decoded by Pillow for "
            f"the native steps, {tally.python:,} made by the dataset itself."
        )
    return ["", *notes] if notes else []
