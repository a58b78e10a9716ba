"""A probe to run, and how it went."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stoker.tools.doctor.patient import Failure, LoaderProbe, ReadError, describe

# Takes one patient or two. It yields plain notes as it goes, so that one that is cut short has
# still told something. It returns None, having run none of the user's code, if it does not apply.
Probe = Callable[..., Iterator[Any] | None]

OUT_OF_TIME = "the time ran out"


class Task(NamedTuple):
    probe: Probe
    patients: tuple[LoaderProbe, ...]

    @property
    def applies(self) -> bool:
        return self.probe(*self.patients) is not None

    def notes(self) -> Generator[Any, None, None]:
        """Runs it. An exception becomes the last note, a `Trouble`."""
        try:
            with ExitStack() as stack:
                for patient in self.patients:
                    stack.enter_context(patient.taps.installed(patient.dataset))
                for number, note in enumerate(self.probe(*self.patients) or ()):
                    if number == 0:
                        yield Sizes({p.name: p.size for p in self.patients if p.size is not None})
                    yield note
        except ReadError as error:
            yield Trouble(str(error))
        except (Exception, SystemExit) as error:
            yield Trouble(f"examining {self.patients[0].name} raised {describe(error)}")


class Trouble(NamedTuple):
    reason: str


class Sizes(NamedTuple):
    by_name: dict[str, int]


@dataclass
class Outcome:
    notes: list[Any] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    # Why the probe did not run to its end.
    trouble: str | None = None
    # How many samples each loader draws from, where the probe came to know.
    sizes: dict[str, int] = field(default_factory=dict)

    def add(self, note: Any) -> None:
        if isinstance(note, Trouble):
            self.trouble = note.reason
        elif isinstance(note, Sizes):
            self.sizes = note.by_name
        elif isinstance(note, Failure):
            self.failures[note.spot] = note
        else:
            self.notes.append(note)

    @property
    def excuse(self) -> str | None:
        """Why there may be fewer notes than expected."""
        return self.trouble or next(map(str, self.failures.values()), None)
