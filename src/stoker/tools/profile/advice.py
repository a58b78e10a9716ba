"""Choosing the one change that would help most."""

from dataclasses import replace

from stoker.tools.profile.costs import Kind, time_text, total
from stoker.tools.profile.findings import Findings
from stoker.tools.profile.model import Model
from stoker.tools.profile.remedies import arguments, rewrites
from stoker.tools.profile.remedies.remedy import Advice
from stoker.tools.text import counted

_HARDLY = 0.05
_WORTHWHILE = 1.1
_REMEDIES = (
    rewrites.images,
    arguments.cache,
    arguments.threads,
    arguments.workers,
    arguments.storage,
    rewrites.collating,
    rewrites.moving,
    rewrites.shrinking,
    rewrites.rewriting,
)


def advise(findings: Findings) -> Advice:
    if advice := _from_waits(findings):
        return advice
    model = Model.of(findings)
    if findings.will_be_cached:
        # All epochs but the first are like that.
        model = replace(model, costs=findings.steps.cached)
    gains = [
        (model.seconds / after.seconds, advice)
        for remedy in _REMEDIES
        for advice, after in remedy(findings, model)
    ]
    gain, advice = max(gains, key=lambda pair: pair[0], default=(0, None))
    return advice if advice and gain >= _WORTHWHILE else _nothing(findings, model)


def _from_waits(findings: Findings) -> Advice | None:
    if (waits := findings.waits) is None:
        return None
    first_share = waits.first / (waits.first + waits.span)
    restarts = findings.plan.workers and not findings.persistent_workers
    if restarts and first_share > _HARDLY and waits.first > waits.later:
        basis = (
            f"The first batch took {time_text(waits.first)}, {first_share:.0%} of the latest pass, "
            "and longer than the waits for all the others. Each pass starts its workers anew."
        )
        line = "stoker.DataLoader(..., persistent_workers=True)"
        return Advice("persistent-workers", "keep the workers between epochs", basis, (line,))
    if waits.share < _HARDLY:
        basis = f"A loader that took no time would save {waits.share:.1%} of it."
        return Advice("nothing", "nothing, since the loop hardly waits", basis)
    return None


def _nothing(findings: Findings, model: Model) -> Advice:
    if findings.is_cache_filling:
        basis = (
            f"Once an epoch has filled it, an image takes {time_text(total(model.costs))} "
            f"instead of {time_text(total(findings.steps.costs))}."
        )
        return Advice("cache-filling", "nothing, since the cache is still filling", basis)
    pace = findings.pace
    alone = pace.seconds / findings.steps.batch_size if pace else replace(model, loop=0).seconds
    if alone < model.loop:
        basis = (
            f"As it stands it needs {time_text(alone)} for each image, and the loop takes "
            f"{time_text(model.loop)}. If it still waits in the next epoch, the two are competing "
            "for the CPUs."
        )
        return Advice("keeps-up", "nothing, since the loader can keep up with the loop", basis)
    largest = max(model.costs, key=lambda cost: cost.seconds)
    basis = (
        f"The largest part is {largest.name}, with {model.share(largest.__eq__):.0%} of the time."
    )
    if largest.kind is Kind.DECODE:
        basis += " Smaller files would decode faster, but are other pixels."
    change = (
        f"nothing in the loader. It would be much faster only on over {counted(model.cpus, 'CPU')}"
    )
    return Advice("more-cpus", change, basis)
