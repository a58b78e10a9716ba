"""What the folder, table and shard readers give: a listing, and its columns of text.

The columns serve `where` and grouped splits. The helpers for names and messages are shared too.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stoker.errors import printable
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import Labels
from stoker.io.urls import strip_secrets
from stoker.rng.draws import Ints

NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_BLOCK = 1024


def name_key(name: object) -> str:
    """A key that ignores a name's case, Unicode form, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", str(name)).casefold())


def words(name: str) -> list[str]:
    """`ClassId`, `class_id` and `CLASS ID` all give class and id."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def cell_key(text: str) -> Decimal | int | str:
    """A key that is equal for cells that spell the same number, truth value or text."""
    if NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return TRUTHS.get(text.lower(), _to_nfc(text))


def quoted(text: object) -> str:
    """A cell or a name for a message: short, and safe to print."""
    text = strip_secrets(str(text))
    return f"'{printable(text if len(text) <= 100 else text[:40] + '...' + text[-57:])}'"


def listed(texts: Iterable[object], most: int = 20) -> str:
    shown = [quoted(text) for text in itertools.islice(texts, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "..."])


def first_equal(keys: Iterable[Hashable]) -> Ints:
    """For each key, the position of the first that equals it."""
    # A dict would take 150 bytes a key. Among a million, 64-bit hashes collide once in 10^7 tables.
    hashes = np.fromiter(map(hash, keys), np.int64)
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(hashes))
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[inverse].astype(np.int64, copy=False)


def unpack(strings: PackedStrings) -> Iterator[str]:
    """Is several times faster than indexing. The strings must be in their packed order."""

    def block(first: int) -> Iterable[str]:
        starts, ends = strings.starts[first : first + _BLOCK], strings.ends[first : first + _BLOCK]
        text = strings.text[starts[0] : ends[-1]]
        spans = zip((starts - starts[0]).tolist(), (ends - starts[0]).tolist(), strict=True)
        if not text.isascii():
            return [text[start:end].decode("utf-8", "surrogatepass") for start, end in spans]
        decoded = text.decode()
        return [decoded[start:end] for start, end in spans]

    return itertools.chain.from_iterable(map(block, range(0, len(strings), _BLOCK)))


@dataclass(frozen=True, eq=False)
class TextColumn:
    """Row i holds the text `pool[entries[i]]`. A text may be in the pool more than once."""

    name: str
    pool: PackedStrings
    entries: NDArray[Any]

    def __getitem__(self, row: int) -> str:
        return self.pool[self.entries[row]]

    def __str__(self) -> str:
        return self.name

    def texts(self) -> Iterator[str]:
        return unpack(self.pool)

    def map(self, function: Callable[[str], Any], dtype: DTypeLike) -> NDArray[Any]:
        """`function` of each row's text, at the cost of one call for each text of the pool."""
        results: NDArray[Any] = np.fromiter(map(function, self.texts()), dtype)[self.entries]
        return results

    def codes(self) -> Ints:
        """For each row, a number that is equal where the texts are."""
        codes: Ints = first_equal(map(_to_nfc, self.texts()))[self.entries]
        return codes

    def select(self, rows: Ints | slice) -> "TextColumn":
        return TextColumn(self.name, self.pool, self.entries[rows])


@dataclass(frozen=True, eq=False)
class Columns:
    """A dataset's columns. It has none unless it came from a table, shards or split folders."""

    columns: tuple[TextColumn, ...] = ()
    # Columns that have no one value for a sample, because an image's rows were merged.
    varying: tuple[str, ...] = ()

    def select(self, rows: Ints) -> "Columns":
        return Columns(tuple(column.select(rows) for column in self.columns), self.varying)

    def matching(self, wanted: Mapping[str, object]) -> Ints:
        """The rows in which each named column has its value, or one of its list of values."""
        if not wanted:
            raise TypeError("where needs a column and a value, such as where(is_valid=False).")
        masks = [_match_rows(self.named(name), values) for name, values in wanted.items()]
        return np.flatnonzero(np.logical_and.reduce(masks)).astype(np.int64, copy=False)

    def codes(self, name: str) -> Ints:
        """For each sample, a number from 0 up that is equal where the column's cells are."""
        return np.unique(self.named(name).codes(), return_inverse=True)[1].astype(np.int64)

    def named(self, name: str) -> TextColumn:
        return self.columns[self.position(name)]

    def position(self, name: str) -> int:
        if not self.columns:
            raise ValueError(
                f"this dataset did not come from a table, so it has no column {quoted(name)}. "
                "Build it with Images.from_table."
            )
        key = name_key(name)
        found = [column for column in self.columns if column.name == name] or [
            column for column in self.columns if name_key(column.name) == key
        ]
        if len(found) == 1:
            return self.columns.index(found[0])
        if found:
            raise ValueError(
                f"{quoted(name)} fits the columns {listed(found)}. "
                "Spell one of them exactly, or give them different names in the table."
            )
        if key in map(name_key, self.varying):
            raise ValueError(
                f"the column {quoted(name)} differs between the rows of one image, and those were "
                "merged into one sample. Filter the table's rows before loading it."
            )
        raise ValueError(
            f"the table has no column {quoted(name)}. Its columns are {listed(self.columns, 50)}."
        )


def _to_nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _match_rows(column: TextColumn, wanted: Any) -> NDArray[Any]:
    """Whether each row has one of the wanted values. A value that no row has is an error."""
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    is_many = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes)
    values = [v.item() if hasattr(v, "item") else v for v in (wanted if is_many else [wanted])]
    found = np.zeros(len(column.pool), bool)
    # Text that is in the column as written is not widened, so "007" does not also select "7".
    for key in (_to_nfc, _loose_key):
        if not values:
            break
        keys = [_wanted_key(value, key) for value in values]
        numbers = {wanted_key: number for number, wanted_key in enumerate(keys)}
        hits = np.fromiter((numbers.get(key(text), -1) for text in column.texts()), np.int32)
        found |= hits >= 0
        seen = set(np.unique(hits).tolist())
        values = [v for v, k in zip(values, keys, strict=True) if numbers[k] not in seen]
    if values:
        present = dict.fromkeys(itertools.islice(column.texts(), 1000))
        raise ValueError(
            f"no row has {printable(repr(values[0]))[:100]} in the column {quoted(column.name)}. "
            f"It holds {listed(present)}."
        )
    return np.asarray(found[column.entries])


def _loose_key(text: str) -> object:
    key = cell_key(text)
    return key.casefold() if isinstance(key, str) else key


def _wanted_key(value: object, key: Callable[[str], object]) -> object:
    if value is None or value != value:
        return ""
    if isinstance(value, str):
        return key(value.strip())
    return _loose_key(str(value)) if key is _loose_key else None


@dataclass(frozen=True)
class Listing:
    """The samples that a folder, a table or shards hold."""

    paths: PackedStrings | FilePixels
    labels: Labels | None
    # The name behind each class id or multi-hot position; None if the targets are not classes.
    classes: list[Any] | None
    columns: Columns = field(default_factory=Columns)
    # What was inferred, a phrase each. `repr` shows them.
    notes: tuple[str, ...] = ()
    masks: PackedStrings | FilePixels | None = None
