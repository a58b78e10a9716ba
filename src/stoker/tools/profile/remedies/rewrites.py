"""Remedies that change the user's own code."""

from collections.abc import Iterator
from itertools import takewhile

import torch

from stoker.frontend.pipeline import Step
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.walk import find
from stoker.plan import LeafPlan
from stoker.tools.profile.collating import OWN_COLLATE
from stoker.tools.profile.costs import Cost, Kind, Lane, time_text, total
from stoker.tools.profile.findings import Findings
from stoker.tools.profile.model import Model
from stoker.tools.profile.remedies.remedy import Advice, Remedy, loader_line

# Native code takes about this part of the time that Pillow and torchvision take.
_NATIVE_FACTOR = 0.25
# What rewriting a slow function is assumed to leave of it. A sure gain thus comes first.
_REWRITTEN = 0.6
_CONVERSIONS = "ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype", "Normalize"


def images(findings: Findings, model: Model) -> Iterator[Remedy]:
    if (replacement := findings.steps.replacement) is None:
        return

    def is_replaced(cost: Cost) -> bool:
        is_step = cost.kind is Kind.INLINE or _is_known(cost)
        is_around = cost.kind in (Kind.REST, Kind.COLLATE) and not cost.name.startswith(OWN_COLLATE)
        goes_native = replacement.has_native_steps and (
            is_step or (is_around and replacement.is_exact)
        )
        return cost.kind in (Kind.READ, Kind.DECODE) or goes_native

    basis = (
        f"{model.share(is_replaced):.0%} of the time goes to work that Images does on native "
        "threads, or caches."
    )
    change = "replace the hand-written dataset with stoker.Images"
    advice = Advice("images", change, " ".join([basis, *replacement.remarks]), replacement.lines)
    factor = _NATIVE_FACTOR if replacement.has_native_steps else 1
    yield advice, model.with_native(is_replaced, factor)


def shrinking(findings: Findings, model: Model) -> Iterator[Remedy]:
    """For a dataset that `Images` cannot replace, such as one of images and masks."""

    def is_resizing(cost: Cost) -> bool:
        return cost.kind is Kind.INLINE and cost.name.endswith(".resize")

    def is_decoding(cost: Cost) -> bool:
        return cost.kind is Kind.DECODE and cost.lane is Lane.PYTHON

    def is_spared(cost: Cost) -> bool:
        return is_resizing(cost) or is_decoding(cost)

    if findings.steps.replacement or not (model.share(is_resizing) and model.share(is_decoding)):
        return
    basis = (
        f"Decoding the files and resizing them takes {model.share(is_spared):.0%} of the time, in "
        "every epoch. If the size is not random, an array has the same pixels and needs neither."
    )
    lines = (
        "np.save(copy_path, np.asarray(Image.open(path).resize(size)))  # once",
        "image = Image.fromarray(np.load(copy_path))  # in __getitem__",
    )
    advice = Advice("shrink", "resize the files once, and read the copies", basis, lines)
    yield advice, model.with_faster(is_spared, _NATIVE_FACTOR)


def moving(findings: Findings, model: Model) -> Iterator[Remedy]:
    """A step that stoker does not know takes all the steps after it to Python."""
    route = next((route for route in findings.plan.routes if route and route.tail), None)
    if route is None or route.tail[0].is_thread_safe:
        return
    culprit, *later = route.tail
    passed = list(takewhile(_may_be_passed, later))
    if not passed:
        return
    names = {step.name for step in passed}

    def is_freed(cost: Cost) -> bool:
        return cost.kind is Kind.STEP and cost.name in names

    steps = [step.name for step in route.branch.steps]
    origin = len(steps) - len(route.tail)
    steps.insert(origin + len(passed), steps.pop(origin))
    lines: tuple[str, ...] = (f"# transform = Compose([{', '.join(steps)}])",)
    if path := _path_to_list(findings, route):
        lines += (f"{path}.insert({origin + len(passed)}, {path}.pop({origin}))",)
    basis = (
        f"It is unknown code, so the steps after it run in Python too, where those that it can "
        f"follow take {model.share(is_freed):.0%} of the time. Before it they are native. Check "
        "that the new order means the same, or drop the step if it changes nothing."
    )
    advice = Advice("move-step", f"move {culprit.name} after {passed[-1].name}", basis, lines)
    # Whole decoded images are no longer handed to Python, either.
    freed = model.with_faster(lambda cost: cost.kind is Kind.HAND_OVER, _NATIVE_FACTOR)
    yield advice, freed.with_native(is_freed, _NATIVE_FACTOR)


def collating(findings: Findings, model: Model) -> Iterator[Remedy]:
    cost = next((cost for cost in model.costs if cost.name.startswith(OWN_COLLATE)), None)
    if cost is None or not cost.seconds:
        return
    plain, basis = findings.steps.plain_collate, _what_it_takes(cost, model)
    factor = plain.seconds / cost.seconds if plain else _REWRITTEN
    if plain:
        basis += f" The default takes {time_text(plain.seconds)}"
        basis += " and gave the same tensors." if plain.gives_the_same else ", for other results."
    if plain and plain.gives_the_same:
        advice = Advice("collate", f"remove {cost.name}", basis, (loader_line("collate_fn=None"),))
    else:
        basis += " Build each tensor once: torch.cat in a loop copies the batch for every sample."
        line = "images = torch.stack([sample[0] for sample in samples])"
        advice = Advice("collate", f"speed up {cost.name}", basis, (line,))
        factor = (factor * _REWRITTEN) ** 0.5
    yield advice, model.with_faster(cost.__eq__, factor)


def rewriting(findings: Findings, model: Model) -> Iterator[Remedy]:
    saved = -total(cost for cost in model.costs if cost.kind is Kind.SAVING)
    for cost in model.costs:
        is_fused = saved and _is_known(cost)
        if cost.lane is not Lane.NATIVE and not is_fused and (way := _way_to_rewrite(cost)):
            code, change, hint, lines = way
            basis = f"{_what_it_takes(cost, model)} {hint}"
            yield Advice(code, change, basis, lines), model.with_faster(cost.__eq__, _REWRITTEN)


def _way_to_rewrite(cost: Cost) -> tuple[str, str, str, tuple[str, ...]] | None:
    lines: tuple[str, ...]
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    device = f'device="{accelerator.type}", ' if accelerator else ""
    if cost.kind in (Kind.STEP, Kind.INLINE):
        hint = (
            "A step with a native form is several times faster. Otherwise run it after the step "
            "that makes the image small, or rewrite it for whole batches:"
        )
        lines = (loader_line(f"{device}batch_transform=the_step_for_a_batch"),)
        return "replace-step", f"replace {cost.name}", hint, lines
    if cost.kind is Kind.BATCH_TRANSFORM and cost.lane is Lane.LOOP:
        hint = "It runs on the loop's own thread. The loop would not wait for it on an accelerator."
        line = loader_line(device.rstrip(", ") or 'device="cuda"')
        lines = (line if device else f"{line}  # on a machine that has one",)
        return "batch-transform", f"speed up or move {cost.name}", hint, lines
    if cost.kind is Kind.SOURCE:
        hint = "Workers cannot share it. They do share the transform, and the files of read=."
        lines = ("stoker.Stream(files, read=read_one_file, transform=the_costly_part)",)
        return "stream-source", "move work out of the Stream's source", hint, lines
    if cost.kind in (Kind.REST, Kind.SAMPLER):
        hint = (
            "That is your own code. Do once, in __init__, what is the same every time. To see more:"
        )
        lines = (
            "import cProfile",
            'cProfile.run("stoker.DataLoader(dataset, batch_size=64).peek()", sort="cumtime")',
        )
        return "own-code", f"speed up the {cost.name}", hint, lines
    return None


def _what_it_takes(cost: Cost, model: Model) -> str:
    share = model.share(cost.__eq__)
    return f"It takes {time_text(cost.seconds)} for each image, {share:.0%} of the time."


def _is_known(cost: Cost) -> bool:
    name = cost.name.partition("(")[0]
    return cost.kind is Kind.STEP and any(kind.__name__ == name for kind in RULES)


def _may_be_passed(step: Step) -> bool:
    """Not a conversion, after which the moved step would get another type."""
    return step.is_thread_safe and not step.name.startswith(_CONVERSIONS)


def _path_to_list(findings: Findings, route: LeafPlan) -> str | None:
    steps = [step.transform for step in route.branch.steps]

    def is_the_list(item: object) -> bool:
        return type(item) is list and list(map(id, item)) == list(map(id, steps))

    found = find([("loader.dataset", findings.plan.program.dataset)], is_the_list)
    return next((path for path, _ in found), None)
