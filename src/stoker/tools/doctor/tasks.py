"""Probes, the tasks that run them, and their results."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stoker.tools.doctor.reader import LoaderReader, ReadError, ReadFailure, describe_error

# A probe takes one reader or two. It yields picklable records as it goes, so a probe that is cut
# short still leaves results. If it does not apply to the loader, it returns None. The call itself
# runs none of the user's code; only iterating does.
Probe = Callable[..., Iterator[Any] | None]

OUT_OF_TIME = "the time ran out"


class ProbeStopped(NamedTuple):
    """The last record of a probe that could not run to its end."""

    reason: str


class PopulationSizes(NamedTuple):
    """A record of how many samples each loader draws from."""

    by_name: dict[str, int]


class ProbeTask(NamedTuple):
    """A probe, and the loaders to run it on."""

    probe: Probe
    readers: tuple[LoaderReader, ...]

    @property
    def applies(self) -> bool:
        return self.probe(*self.readers) is not None

    def run(self) -> Generator[Any, None, None]:
        """Yields the probe's records. An exception becomes a last record, `ProbeStopped`."""
        try:
            with ExitStack() as stack:
                for reader in self.readers:
                    stack.enter_context(reader.hooks.installed(reader.dataset))
                for number, record in enumerate(self.probe(*self.readers) or ()):
                    if number == 0:
                        yield PopulationSizes(
                            {p.name: p.size for p in self.readers if p.size is not None}
                        )
                    yield record
        except ReadError as error:
            yield ProbeStopped(str(error))
        except (Exception, SystemExit) as error:
            yield ProbeStopped(f"examining {self.readers[0].name} raised {describe_error(error)}")


@dataclass
class TaskResult:
    """The records of one task, sorted by kind."""

    records: list[Any] = field(default_factory=list)
    failures: dict[str, ReadFailure] = field(default_factory=dict)
    # Why the probe did not run to its end.
    stop_reason: str | None = None
    # How many samples each loader draws from, if the probe found that out.
    sizes: dict[str, int] = field(default_factory=dict)

    def add(self, record: Any) -> None:
        if isinstance(record, ProbeStopped):
            self.stop_reason = record.reason
        elif isinstance(record, PopulationSizes):
            self.sizes = record.by_name
        elif isinstance(record, ReadFailure):
            self.failures[record.location] = record
        else:
            self.records.append(record)

    @property
    def why_incomplete(self) -> str | None:
        """Why there may be fewer records than expected."""
        return self.stop_reason or next(map(str, self.failures.values()), None)


class UndecidedError(Exception):
    """The check cannot be made. The message says why."""


@dataclass(frozen=True)
class ProbeResults:
    """The results of all tasks, which is what the checks read."""

    by_task: dict[ProbeTask, TaskResult]

    def of(self, probe: Probe, *readers: LoaderReader) -> TaskResult:
        return self.by_task.get(ProbeTask(probe, readers), TaskResult())

    def require(self, probe: Probe, *readers: LoaderReader, least: int = 1) -> list[Any]:
        """A task's records, or `UndecidedError` if there are too few.

        A task that was cut short must have given `least` records, and a complete one at least one.
        """
        result = self.of(probe, *readers)
        if len(result.records) < (least if result.why_incomplete else 1):
            raise UndecidedError(result.why_incomplete or f"{readers[0].name} has no samples")
        return result.records
