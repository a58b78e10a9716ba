"""Rewrites the marked parts of docs/reference.md from the docstrings and the argument parsers.

They are kept in the page, so that the reference can be read without building the site.
"""

import argparse
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import stoker
from stoker import cli
from stoker.cli.arguments import add_data, add_data_flags
from stoker.tools.check.anomalies import MEANINGS
from stoker.tools.doctor.findings import Report

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"

# The page has these first, and then the other public names.
_FIRST = "DataLoader", "install", "seeded", "Images", "split", "split_by_class", "stats", "Stream"
_PART = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SECTION = re.compile(r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)", re.MULTILINE)
_WIDTH = 100


def render(page: str) -> str:
    parts = {"api": _api, "commands": _commands, "data flags": _data_flags, "odd files": _odd_files}
    return _PART.sub(lambda part: "\n".join([part[1], *_spaced(parts[part[2]]()), part[3]]), page)


def _spaced(blocks: Iterable[str]) -> Iterator[str]:
    return (f"{block}\n" for block in blocks if block)


def _api() -> Iterator[str]:
    for name in dict.fromkeys([*_FIRST, *stoker.__all__]):
        value = getattr(stoker, name)
        if inspect.ismodule(value):
            for member in value.__all__:
                yield from _entry("###", f"{name}.{member}", getattr(value, member))
            continue
        yield from _entry("###", name, value)
        for member in _own_members(value):
            yield from _entry("####", f"{name}.{member}", getattr(value, member))
        if value is stoker.doctor:
            yield from ("#### The report", _format_docstring(Report))


def _own_members(value: Any) -> list[str]:
    """The methods and properties that a class adds to those of its base, in the source's order."""
    if not inspect.isclass(value) or issubclass(value, Warning):
        return []
    base = next(base for base in value.__mro__ if base.__module__.startswith("torch"))
    inherited = {*dir(base), *inspect.signature(base).parameters}
    return [name for name in vars(value) if not name.startswith("_") and name not in inherited]


def _entry(level: str, name: str, value: Any) -> Iterator[str]:
    yield f"{level} {name}"
    if callable(value) and value is not stoker.StokerWarning:
        parameters = inspect.signature(value).parameters.values()
        bare = inspect.Signature(
            [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        )
        call = textwrap.fill(f"{name}{bare}".replace("'", '"'), 80, subsequent_indent="    ")
        yield f"```py\n{call}\n```"
    yield _format_docstring(value)


def _format_docstring(value: Any) -> str:
    """Docstrings are Markdown, apart from their indented sections."""
    return _SECTION.sub(_format_section, inspect.getdoc(value) or "").strip()


def _format_section(section: re.Match[str]) -> str:
    body = textwrap.dedent(section[1]).strip()
    entries = (entry.partition(": ") for entry in re.split(r"\n(?=\S)", body))
    return _format_list((name, meaning) for name, _, meaning in entries) + "\n"


def _format_list(entries: Iterable[tuple[str, str]]) -> str:
    return "\n".join(
        _wrap(f"- `{name}`: {' '.join(meaning.split())}", "  ") for name, meaning in entries
    )


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _commands() -> Iterator[str]:
    commands = argparse.ArgumentParser(prog="stoker").add_subparsers()
    cli.run.add_run(commands)
    cli.add_tools(commands)
    data = argparse.ArgumentParser()
    add_data(data)
    # The page describes these once, for all commands.
    shared = {"--json", *map(_name, data._actions)}
    for command in commands.choices.values():
        own = [action for action in command._actions if _name(action) not in shared]
        yield f"### {command.prog}"
        yield f"```text\n{_format_usage(command)}\n```"
        yield _wrap(command.description or "")
        yield _format_list((_name(each), (each.help or "") % vars(each)) for each in own)


def _format_usage(command: argparse.ArgumentParser) -> str:
    if command.usage:
        return command.usage % vars(command)
    positional = (action for action in command._actions if not action.option_strings)
    names = (_name(each) if each.required else f"[{_name(each)}]" for each in positional)
    return " ".join([command.prog, *names, "[FLAGS]"])


def _data_flags() -> Iterator[str]:
    parser = argparse.ArgumentParser(add_help=False)
    add_data_flags(parser)
    yield _format_names(action.option_strings[0] for action in parser._actions)


def _format_names(names: Iterable[str]) -> str:
    return _wrap(", ".join(f"`{name}`" for name in names))


def _name(action: argparse.Action) -> str:
    return " ".join(filter(None, [*action.option_strings, action.metavar]))


def _odd_files() -> Iterator[str]:
    yield _format_names(anomaly.code for anomaly in MEANINGS)


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
