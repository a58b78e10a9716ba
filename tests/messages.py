"""Reading messages and tables, whose wording and layout may change. Tests check their facts."""

import re
from typing import NamedTuple


def naming(*facts):
    """A pattern for one line that has the facts in this order, with any words between them."""
    return ".*".join(map(_pattern_of, facts))


def _pattern_of(fact):
    if isinstance(fact, int):
        # Not a part of a longer number, a name or a path.
        digits = f"{fact:,}".replace(",", ",?")
        return rf"(?<![\w.,/-]){digits}(?![\w/]|[.,]\d)"
    text = str(fact)
    before, after = r"(?<![\d.,])" * text[0].isdigit(), r"(?!\d)" * text[-1].isdigit()
    return before + re.escape(text) + after


def assert_names(message, *facts):
    assert re.search(naming(*facts), str(message)), f"no line names {facts} in:\n{message}"


class ExplainedStep(NamedTuple):
    name: str
    # "native", "threads", "python" or "device", and on how many threads or workers.
    place: str
    count: int
    reason: str


def explained_steps(loader):
    """The rows of the table that `explain()` prints."""
    _, *lines = str(loader.explain()).partition("\n\n")[0].splitlines()
    rows = (re.fullmatch(r"(.+?)  +(\w+)(?: x(\d+))? *(.*)", line).groups() for line in lines)
    return [ExplainedStep(name, place, int(count or 0), why) for name, place, count, why in rows]


def places_of(loader):
    return {step.name: step.place for step in explained_steps(loader)}


def cache_notes(loader):
    return str(loader.explain()).partition("Cache: ")[2]


def why_not_held(loader):
    """The reason that `explain()` gives for not keeping the dataset on the device."""
    return re.search(r"not hold the dataset(.*)", str(loader.explain()))[1]


def advised_changes(printed):
    """The change that each profile in the text advises."""
    return re.findall(r"What to change: (.*)", printed)
