"""Running the `stoker` command in this process."""

import contextlib
import io
import json
from dataclasses import dataclass

from stoker import cli
from tests.platforms.needs import require
from tests.support import picture

# Markup, an escape code, a bidi override, a line break, and a byte that is not UTF-8.
HOSTILE = "<img src=x onerror=alert(1)>&amp;\"'\x1b[2J\u202e\n\udcff"
ESCAPED = "<img src=x onerror=alert(1)>&amp;\"'\\x1b[2J\\u202e\\n\\udcff"


@dataclass
class Result:
    code: int
    out: str
    err: str


class Terminal(io.StringIO):
    def isatty(self):
        return True


def stoker(*arguments, stderr=io.StringIO):
    out, err = io.StringIO(), stderr()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = cli.main(list(map(str, arguments)))
        except SystemExit as exit:
            code = exit.code
    return Result(code, out.getvalue(), err.getvalue())


def as_json(*arguments, code=0):
    result = stoker(*arguments, "--json")
    assert result.code == code, result.err
    assert result.out.isascii()
    return json.loads(result.out)


def refused(*arguments):
    """The message for a user's mistake."""
    result = stoker(*arguments)
    assert (result.code, result.out) == (2, ""), result.err
    assert "Traceback" not in result.err
    return result.err


def put(root, name, content=None, seed=0, **options):
    """Writes bytes or an image, or else a picture of its own for each seed."""
    path = root / name
    if HOSTILE in str(path):
        require("file names of any bytes")
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        (picture(40, 48, seed) if content is None else content).save(path, **options)
    return path
