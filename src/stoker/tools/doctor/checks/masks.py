"""Checks of segmentation masks: that they lie on their images, and that their ids are unharmed.

For alignment, a sample's files are replaced by a test pattern and by its negative, and read under
the same draws. The difference shows where the user's code moves each, whatever library it uses.
Without files, the mask's edges must follow the image's better than when it is shifted or turned.
That misses rotations of a few degrees, rare flips and fixed steps that differ. A mask is compared
only if it has its image's size or a whole fraction of it. A fixed inpainting mask in a file looks
misaligned if only the image is moved.

For ids, a sample is read again with a smooth resize or a division by 255 made harmless. Resizing
is seen in Pillow, torch, OpenCV and scipy.ndimage, and division only on tensors.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from stoker.errors import list_some
from stoker.tools.doctor.checks.definition import EACH, Check, CheckResult, Problem, format_fix
from stoker.tools.doctor.placement import IN_PLACE, TURNS
from stoker.tools.doctor.probes.mask_alignment import EdgeTrial, compare_masks
from stoker.tools.doctor.probes.mask_ids import BLENDS, SCALES, IdTrial, trace_mask_ids
from stoker.tools.doctor.probes.mask_patterns import PatternTrial
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.doctor.tasks import Probe, ProbeResults, UndecidedError
from stoker.tools.text import counted

_FEWEST_FAULTS = 2
_FEWEST_EDGE_TRIALS = 6
# Differences between real samples count if chance would give them less often than this.
_CHANCE = 0.002
# The share of masks that a turn must mend, and the share that must be in place for a pass.
_TURNED_SHARE, _FITTING_SHARE = 0.1, 0.6
_FEWEST_TURNED, _FEWEST_BLENDED_VALUES = 3, 3
# A mask with only these values is an opacity, which scaling and blending do not harm.
_OPACITIES = frozenset({0, 127, 128, 255})
_NAMES_A_QUANTITY = re.compile(r"depth|disp|heat|alpha|matte|weight|dist|dens", re.IGNORECASE)

_ONE_CALL = "image, mask = transform(image, tv_tensors.Mask(mask))"
_MOVE_TOGETHER = format_fix(
    "Give both to one call of a v2 transform. It draws once, and its colour steps leave a Mask "
    "alone.",
    "transform = v2.Compose([v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.ToImage()])",
    _ONE_CALL,
)
_USE_NEAREST = format_fix(
    "Resample masks with the nearest neighbour: Image.NEAREST in Pillow, interpolation="
    'cv2.INTER_NEAREST in OpenCV, or mode="nearest" in torch. v2\'s transforms do so for a Mask.',
    "transform = v2.Compose([v2.Resize(size), v2.ToImage()])",
    _ONE_CALL,
)
_KEEP_IDS = format_fix(
    "Keep the mask out of ToTensor and of any other scaling, and convert it as it is.",
    "mask = torch.from_numpy(np.array(mask)).long()",
)


def _trials_of(results: ProbeResults, probe: Probe, reader: LoaderReader) -> list[Any]:
    result = results.of(probe, reader)
    if not result.records:
        raise UndecidedError(
            result.why_incomplete or f"no mask was found in the samples of {reader.name}"
        )
    return result.records


def _by_path(trials: Iterable[Any], kind: Any) -> list[list[Any]]:
    """The trials of this kind, in one list for each of a sample's masks."""
    groups = defaultdict(list)
    for trial in trials:
        if isinstance(trial, kind):
            groups[trial.path].append(trial)
    return [groups[path] for path in sorted(groups)]


def check_misaligned_mask(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    trials = _trials_of(results, compare_masks, reader)
    by_pattern, by_edges = _by_path(trials, PatternTrial), _by_path(trials, EdgeTrial)
    for own in by_pattern:
        if sum(len(trial.faults) for trial in own) >= _FEWEST_FAULTS:
            return Problem("error", _describe_patterns(reader, own), _MOVE_TOGETHER)
    for own in by_edges:
        if evidence := _describe_edges(own):
            message = f"The mask {own[0].path} of {reader.name} does not lie on its image."
            return Problem("error", f"{message} {evidence}", _MOVE_TOGETHER)
    for own in by_pattern:
        if (reads := sum(trial.reads for trial in own)) > 2 and not any(t.faults for t in own):
            return f"a test pattern was moved alike in image and mask, in {reads} reads"
    for own in by_edges:
        fitting = sum(trial.place == IN_PLACE for trial in own)
        if fitting >= max(_FEWEST_EDGE_TRIALS, _FITTING_SHARE * len(own)):
            return f"the edges of {fitting} of {len(own)} masks follow those of their images"
    raise UndecidedError(
        results.of(compare_masks, reader).stop_reason
        or f"no test pattern could be followed into the masks of {reader.name}, and too few of "
        "them have their image's size and follow its edges"
    )


def _describe_patterns(reader: LoaderReader, trials: list[PatternTrial]) -> str:
    faults = Counter(fault for trial in trials for fault in trial.faults)
    turns = " or ".join(name for name in TURNS if name in faults)
    how = "cropped, scaled or rotated apart" if "" in faults else f"{turns} from each other"
    moves = any(t.image_moves for t in trials), any(t.mask_moves for t in trials)
    cause = {
        (True, True): "Each has draws of its own, as when a transform is called twice.",
        (True, False): "The image is moved at random, and the mask is not.",
        (False, True): "The mask is moved at random, and the image is not.",
        (False, False): "They go through different fixed steps.",
    }[moves]
    return (
        f"The mask {trials[0].path} of {reader.name} does not lie on its image. With one test "
        f"pattern in place of a sample's files, the two came out {how} in {faults.total()} of "
        f"{sum(trial.reads for trial in trials)} reads "
        f"({list_some((trial.location for trial in trials if trial.faults), 2)}). {cause}"
    )


def _describe_edges(trials: list[EdgeTrial]) -> str:
    """What shows that the masks are misplaced, or nothing."""
    fitting = sum(trial.place == IN_PLACE for trial in trials)
    turned = [trial for trial in trials if trial.place in TURNS]
    for turn, count in Counter(trial.place for trial in turned).most_common(1):
        locations = dict.fromkeys(trial.location for trial in turned if trial.place == turn)
        is_common = count >= _TURNED_SHARE * len(trials) and 2 * len(turned) > len(trials) - fitting
        if len(locations) >= _FEWEST_TURNED and is_common:
            return (
                f"In {count} of {len(trials)} reads ({list_some(locations, 2)}), its edges follow "
                f"the image's only after it is {turn}. One is flipped or turned without the other."
            )
    changed = [t for t in trials if (t.place == IN_PLACE) != (t.place_with_equal_draws == IN_PLACE)]
    mended = [trial for trial in changed if trial.place != IN_PLACE]
    ways = sum(math.comb(len(changed), count) for count in range(len(mended), len(changed) + 1))
    control = sum(trial.place_with_equal_draws == IN_PLACE for trial in trials)
    # Equal draws also make healthy augmentation milder, so only a large difference counts.
    if ways / 2 ** len(changed) > _CHANCE or 2 * fitting > control:
        return ""
    return (
        f"Its edges follow the image's in {fitting} of {len(trials)} reads, but in "
        f"{control} when all random draws are made equal "
        f"({list_some((trial.location for trial in mended), 2)}). A random crop, flip or rotation "
        "is drawn apart for each, or is applied to only one."
    )


def _id_trials(results: ProbeResults, reader: LoaderReader) -> list[list[IdTrial]]:
    groups = _by_path(_trials_of(results, trace_mask_ids, reader), IdTrial)
    return [own for own in groups if not _NAMES_A_QUANTITY.search(own[0].path)]


def _ids_in(trials: list[IdTrial]) -> set[float]:
    """The ids that the masks have when no step harms them. It is empty if most hold no ids."""
    maps = [trial.intact for trial in trials if trial.intact.is_id_map]
    return {value for mask in maps for value in mask.main} if 2 * len(maps) > len(trials) else set()


def _list_values(values: Iterable[float]) -> str:
    return list_some((f"{value:.3g}" if value % 1 else int(value) for value in sorted(values)), 6)


def _pass_for_ids(groups: list[list[IdTrial]], reader: LoaderReader, what: str) -> str:
    for own in groups:
        if len(_ids_in(own)) > 1:
            return f"{counted(len(own), 'mask')} had {what}"
    raise UndecidedError(f"the masks of {reader.name} that were read are blank, or hold no ids")


def _count_blended(trial: IdTrial) -> int:
    """How many values resampling adds to the mask."""
    return trial.steps[BLENDS][1].distinct - trial.intact.distinct if BLENDS in trial.steps else 0


def check_blended_ids(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    groups = _id_trials(results, reader)
    for own in groups:
        ids, dtype = _ids_in(own), own[0].dtype
        are_classes = len(ids) > 2 and not ids <= _OPACITIES
        # Between two values, a blend is a soft mask, unless its type says that it holds classes.
        is_for_a_loss = dtype.startswith("int")
        for trial in sorted(own, key=_count_blended, reverse=True):
            step, blended = trial.steps.get(BLENDS, ("", trial.intact))
            if step and ids and (are_classes or (is_for_a_loss and _count_blended(trial) > 0)):
                return Problem(
                    "error",
                    f"The mask {trial.path} of {reader.name} is resampled with a smooth filter, by "
                    f"{step}. That averages the ids on both sides of each edge: {trial.location} "
                    f"has {blended.distinct:,} different values, and {trial.intact.distinct:,} "
                    "with the nearest neighbour. Those pixels get classes that are not there.",
                    _USE_NEAREST,
                )
        lined = [t for t in own if t.intact.blended >= _FEWEST_BLENDED_VALUES and t.intact.main[1:]]
        areas = {value for trial in lined for value in trial.intact.main}
        is_integer = is_for_a_loss or (dtype == "uint8" and not areas <= _OPACITIES)
        if is_integer and 2 * len(lined) > len(own):
            return Problem(
                "warning",
                f"In {len(lined)} of {len(own)} samples, the mask {own[0].path} of {reader.name} "
                f"has values that only line the edges between its ids: {lined[0].location} has "
                f"{lined[0].intact.blended} such, between {_list_values(lined[0].intact.main)}. It "
                "seems to have been resized with a smooth filter, perhaps before it was saved.",
                _USE_NEAREST,
            )
    return _pass_for_ids(groups, reader, "no ids that resampling blended")


def check_scaled_ids(results: ProbeResults, reader: LoaderReader) -> CheckResult:
    groups = _id_trials(results, reader)
    for own in groups:
        ids = _ids_in(own)
        for trial in own if not ids <= _OPACITIES else ():
            step, scaled = trial.steps.get(SCALES, ("", trial.intact))
            is_harmed = not scaled.is_whole or len(scaled.main) < len(trial.intact.main)
            if step and is_harmed and not set(trial.intact.main) <= _OPACITIES:
                return Problem(
                    "error",
                    f"The mask {trial.path} of {reader.name} is scaled like an image, by {step}. "
                    f"{trial.location} has {_list_values(scaled.main)} in place of the ids "
                    f"{_list_values(trial.intact.main)}. As integers, all ids under 255 become 0.",
                    _KEEP_IDS,
                )
        levels = {round(255 * value) for value in ids}
        are_levels = all(abs(255 * value - round(255 * value)) < 1e-3 for value in ids)
        # Weights such as 0.2 are whole levels too.
        are_odd = {level for level in levels - _OPACITIES if level % 51 and level < 255}
        if are_levels and are_odd and max(ids) <= 1:
            return Problem(
                "warning",
                f"The mask {own[0].path} of {reader.name} has the values {_list_values(ids)}, "
                f"which seem to be the ids {_list_values(levels)} divided by 255. As integers, all "
                "ids under 255 become 0.",
                _KEEP_IDS,
            )
    return _pass_for_ids(groups, reader, "no ids that were scaled")


MISALIGNED_MASK = Check("misaligned-mask", EACH, check_misaligned_mask, (compare_masks,))
BLENDED_IDS = Check("blended-ids", EACH, check_blended_ids, (trace_mask_ids,))
SCALED_IDS = Check("scaled-ids", EACH, check_scaled_ids, (trace_mask_ids,))
