"""Lists with spaces between the columns, where paths and labels may have spaces too."""

import itertools
import re
from collections import Counter
from collections.abc import Callable

from stoker.datasets.captions import are_captions
from stoker.datasets.columns import NUMBER, TRUTHS
from stoker.datasets.table.files import ENDINGS, Finder, has_image_ending
from stoker.datasets.table.header import SAMPLE_ROWS
from stoker.datasets.table.names import SPLIT_WORDS, means_image
from stoker.datasets.table.options import Options

# Each keeps the spaces after it, so that joining some gives back the text as written.
_words_in = re.compile(r'"(?:[^"]|"")*+"(?!\S)\s*|\S+\s*').findall
# The usual line starts with its path and has no quote and no URL, so it needs no look at each word.
# The atomic group keeps a long line with a late quote from being tried again at each file name.
_usual_line = re.compile(rf'(?>([^":]*?{ENDINGS}(?:#[0-9]+)?)[ \t\n])([^"]*+)').fullmatch
_VALUE_WORDS = {*SPLIT_WORDS, *TRUTHS}
_LONGEST_PATH_WORDS = 8


def line_cutter(head: list[str], finder: Finder, options: Options) -> Callable[[str], list[str]]:
    """A line is `lead` cells, the path, the label's words if it has any, and `tail` more cells."""
    rows = list(filter(None, map(_words_in, head)))
    spans = [_path_in(words, None, finder) for words in rows[:SAMPLE_ROWS]]
    first = next((number for number, span in enumerate(spans) if span), None)
    lead = min((span[0] for span in spans if span), default=0)
    rests = [
        w[span[1] :] for w in rows if first is not None and (span := _path_in(w, lead, finder))
    ]
    tail = _tail(rests, rows[first - 1][lead:] if first else [], options)

    def cut(line: str) -> list[str]:
        if lead == 0 and (usual := _usual_line(line)):
            cells = usual[2].strip().rsplit(None, -1 if tail is None else tail)
            if tail is None or len(cells) > tail:
                return [usual[1].lstrip(), *cells]
        words = _words_in(line)
        if not (span := _path_in(words, lead, finder)):
            return [line] if line.startswith("# ") else [_cell([word]) for word in words]
        start, end = span
        after = [] if tail is None else [end]
        after += range(end if tail is None else max(len(words) - tail, end), len(words))
        bounds = [*range(min(lead, start)), start, *after, len(words)]
        return [_cell(words[left:right]) for left, right in itertools.pairwise(bounds)]

    return cut


def _cell(words: list[str]) -> str:
    text = "".join(words).strip()
    is_quoted = len(words) == 1 and len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"') if is_quoted else text


def _path_in(words: list[str], lead: int | None, finder: Finder) -> tuple[int, int] | None:
    """The range of words that name the image."""
    end = next((n for n, word in enumerate(words, 1) if has_image_ending(word.strip('" \t\n'))), 0)
    if not end:
        ends = range(1, min(len(words), _LONGEST_PATH_WORDS) + 1)
        spans = [(0, end) for end in ends] + [(end - 1, end) for end in ends]
        return next((span for span in spans if finder.find(_cell(words[slice(*span)]))), None)
    if lead == 0 or end - 1 in (0, lead):
        return (end - 1 if lead else 0), end
    paths = {s: _cell(words[s:end]) for s in range(max(end - _LONGEST_PATH_WORDS, 0), end)}
    starts = itertools.chain(
        (start for start, path in paths.items() if finder.has(path)),
        [0] if re.search(r"[/\\]", words[0]) else [],
        (start for start in reversed(paths) if finder.find(paths[start])),
    )
    return next(starts, end - 1 if end == len(words) or words[0][0].isdigit() else 0), end


def _tail(rests: list[list[str]], above: list[str], options: Options) -> int | None:
    """How many words after the label are cells of their own. None if all words after a path are."""
    lengths, names = Counter(map(len, rests)), len(above) - 1
    if all(NUMBER.fullmatch(word.strip()) for rest in rests for word in rest):
        return None if names > 1 or max(lengths.values(), default=0) >= 0.8 * len(rests) else 0
    is_prose = are_captions("", ["".join(rest).strip() for rest in rests], 1)
    is_one_name = is_prose or (options.separator is not None and options.labels is None)

    def is_value(word: str) -> bool:
        return word in _VALUE_WORDS or bool(not is_one_name and NUMBER.fullmatch(word))

    tail, most = 0, min(*lengths, names if above and means_image(above[0]) else max(lengths)) - 1
    while tail < most and all(is_value(_cell([rest[-tail - 1]]).lower()) for rest in rests):
        tail += 1
    # Words are columns where a header names them, or where labels= picks among them.
    is_picked = options.labels is not None and len(lengths) == 1 and not is_prose
    width = min(lengths) if is_picked else names
    return None if width in lengths and width > tail + 1 else tail
