"""NaN and infinite values, in the model's input or beside it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stoker.datasets.images import Images
from stoker.io.sources.targets import RowTargets
from stoker.tools.doctor.exam import (
    EACH,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.patient import LoaderProbe, Read
from stoker.tools.doctor.survey import Field, fields_in, readings, survey
from stoker.tools.inspect.meaning import datasets_in, leaf_datasets, locate_key, objects_in
from stoker.tools.inspect.sample import as_array
from stoker.tools.text import counted, some

_MOST_STORED_VALUES = 200_000_000
_MOST_KEYS = 200_000
_ROWS_AN_ARRAY = 16


def stored_suspects(patient: LoaderProbe) -> Iterator[tuple[str, list[Field]]] | None:
    return None if patient.is_stream else _stored_suspects(patient)


def _stored_suspects(patient: LoaderProbe) -> Iterator[tuple[str, list[Field]]]:
    """One bad row among thousands is rarely in the survey, but is quickly found where it is stored.

    The dataset may mend it or not use it, so its sample is read.
    """
    rows = {
        (id(inner), row) for _, inner in leaf_datasets(patient.dataset) for row in _bad_rows(inner)
    }
    for key in patient.keys(_MOST_KEYS) if rows else ():
        inner, row = locate_key(patient.dataset, key)
        if isinstance(row, int) and (id(inner), row) in rows:
            for read in patient.reads_of([key]):
                if isinstance(read, Read):
                    yield read.spot, fields_in(patient.delivered(read.sample))


def _bad_rows(dataset: Any) -> Iterator[int]:
    for _, item in objects_in(("", dataset)):
        for array in _float_arrays(item):
            if array.shape[:1] == (len(dataset),) and 0 < array.size <= _MOST_STORED_VALUES:
                sums = array.sum(tuple(range(1, array.ndim)))
                yield from np.flatnonzero(~np.isfinite(sums))[:_ROWS_AN_ARRAY].tolist()


def _float_arrays(item: Any) -> list[Any]:
    if hasattr(type(item), "select_dtypes"):  # A DataFrame.
        return list(item.select_dtypes("float").to_numpy(float, na_value=np.nan).T)
    if type(item) is list and item and isinstance(item[0], float):
        item = np.array([x if isinstance(x, float) else 0 for x in item], float)
    elif type(item) is torch.Tensor and item.layout == torch.strided and not item.is_nested:
        item = as_array(item)
    return [item] if isinstance(item, np.ndarray) and item.dtype.kind == "f" else []


def _has_unknown_targets(patient: LoaderProbe) -> bool:
    """`Images.from_table` gives a NaN only where `values=` asks for it."""
    return any(
        isinstance(holder, Images)
        and holder._columns.columns
        and isinstance(holder._labels, RowTargets)
        and np.isnan(holder._labels.values).any()
        for _, holder in datasets_in(patient.dataset)
    )


def non_finite(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    samples = {reading.spot: reading.fields for reading in readings(exam, patient)}
    samples |= dict(exam.outcome(stored_suspects, patient).notes)
    samples = {spot: fields for spot, fields in samples.items() if fields}
    if not samples:
        excuse = exam.outcome(survey, patient).trouble
        raise UndecidedError(excuse or f"no numbers were found in the samples of {patient.name}")
    allows_nan = _has_unknown_targets(patient)
    faults = [
        (spot, field)
        for spot, fields in samples.items()
        for field in fields
        if field.infinities or (field.nans and (field.is_input or not allows_nan))
    ]
    if not faults:
        allowed = ", but for the targets that values= made NaN" * allows_nan
        return f"{counted(len(samples), 'sample')} had finite values{allowed}"
    worst = max((field for _, field in faults), key=lambda f: (f.is_input, not f.marks_unknowns))
    alike = [(spot, field) for spot, field in faults if field.path == worst.path]
    examples = some((f"{spot} has {field}" for spot, field in alike), 2, "; ")
    evidence = f"is not finite in {len(alike)} of the {len(samples)} samples read: {examples}"
    if worst.is_input:
        return Problem(
            "error",
            f"The input of {patient.name} {evidence}. One such value makes the loss and then all "
            "weights NaN. A blank image that is divided by its own range or std is a common cause.",
            fix(
                "Keep each divisor above zero, and replace values that are missing in the data.",
                "image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-6)",
                "image = image.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)",
            ),
        )
    is_marked = any(field.marks_unknowns for _, field in alike)
    return Problem(
        "note" if is_marked else "warning",
        f"The field {worst.path} of {patient.name} {evidence}. "
        + "They seem to mark what is unknown. " * is_marked
        + "The loss is NaN unless it leaves them out.",
        fix(
            "Fill in or remove those samples, or mask the values before the loss.",
            "known = target.isfinite()",
            "loss = criterion(output[known], target[known])",
        ),
    )


NON_FINITE = Check("non-finite", EACH, non_finite, (survey, stored_suspects))
