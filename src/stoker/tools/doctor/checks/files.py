"""Files that cannot be read, or that come out as another picture than they hold."""

from stoker.tools.doctor.exam import (
    EACH,
    Check,
    ProbeResults,
    Problem,
    UndecidedError,
    Verdict,
    fix,
)
from stoker.tools.doctor.inspections import inspections
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.survey import survey
from stoker.tools.text import counted, some

# Public datasets have a few turned photos, and their labels were made without turning them.
_TURNED_SHARE = 0.02
_USE_IMAGES = "dataset = stoker.Images(paths, labels, transform=transform)"


def _inspected(exam: ProbeResults, patient: LoaderProbe, fault: str) -> tuple[list[str], int]:
    outcome = exam.outcome(inspections, patient)
    faulty = sorted(f"{n.file} ({n.detail})" for n in outcome.notes if n.fault == fault)
    count = sum(note.is_examined for note in outcome.notes)
    if not faulty and not count:
        unknown = outcome.notes and f"Pillow can open no file of {patient.name} that was tried"
        raise UndecidedError(
            outcome.excuse or unknown or "the dataset was not seen to open image files"
        )
    return faulty, count


def clipped_16_bit(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    clipped, count = _inspected(exam, patient, "clipped")
    if not clipped:
        return f"none among {counted(count, 'file')}"
    return Problem(
        "error",
        f"{patient.name} converts deep images to 8 bits with Pillow's convert(), which clips at "
        f"255 instead of scaling: {some(clipped)}.",
        fix(
            "Use a dataset that scales them, or scale them yourself.",
            _USE_IMAGES,
            "image = np.asarray(Image.open(path), np.float32) / 65535",
        ),
    )


def exif_ignored(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    if patient.is_stream:
        raise UndecidedError("a stream's files cannot be read out of turn")
    turned, count = _inspected(exam, patient, "turned")
    if not turned:
        return f"none among {counted(count, 'file')}"
    return Problem(
        "warning" if len(turned) >= _TURNED_SHARE * count else "note",
        f"{len(turned):,} of {counted(count, 'file')} of {patient.name} are stored turned or "
        f"mirrored, and the dataset ignores the EXIF tag that says so: {some(turned)}. The model "
        "does not see them as a viewer shows them.",
        fix(
            "Turn them upright, unless boxes or masks were drawn on the stored pixels.",
            "image = ImageOps.exif_transpose(Image.open(path))",
            f"{_USE_IMAGES}  # does so by itself",
        ),
    )


def unreadable_file(exam: ProbeResults, patient: LoaderProbe) -> Verdict:
    read, inspected = exam.outcome(survey, patient), exam.outcome(inspections, patient)
    failures = sorted(
        (read.failures | inspected.failures).values(), key=lambda f: (len(f.spot), f.spot)
    )
    advice = fix(
        "Replace or remove the files. `stoker check DATA` decodes all of them, and on_error leaves "
        "them out.",
        'loader = stoker.DataLoader(dataset, batch_size=batch_size, on_error="skip")',
    )
    if certain := [failure for failure in failures if not failure.is_doubtful]:
        skips = getattr(patient.loader, "on_error", None) == "skip"
        if not any(failure.file for failure in certain):
            line = (
                f"{certain[0].spot}" if not patient.is_stream else f"list({patient.name}.dataset)"
            )
            advice = fix("Read the sample yourself to see where it fails.", line)
        effect = "They are skipped." if skips else "An epoch stops there."
        return Problem(
            "warning" if skips else "error", f"{some(certain, 3, '; ')}. {effect}", advice
        )
    if replaced := sorted(
        f"{n.file} ({n.detail})" for n in inspected.notes if n.fault == "replaced"
    ):
        return Problem(
            "warning",
            f"{patient.name} gives samples for files that cannot be decoded: {some(replaced)}. The "
            "dataset hides the error, and something else takes the picture's place.",
            advice,
        )
    if failures:
        raise UndecidedError(str(failures[0]))
    samples = sum(not reading.is_repeat for reading in exam.notes(survey, patient))
    headers = f", and {counted(len(inspected.notes), 'file')} opened" if inspected.notes else ""
    return f"{counted(samples, 'sample')} read{headers}"


CLIPPED_16_BIT = Check("clipped-16-bit", EACH, clipped_16_bit, (inspections,))
EXIF_IGNORED = Check("exif-ignored", EACH, exif_ignored, (inspections,))
UNREADABLE_FILE = Check("unreadable-file", EACH, unreadable_file, (survey, inspections))
