"""`stoker doctor`."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from stoker.cli import script
from stoker.cli.arguments import Commands
from stoker.cli.exits import Exit
from stoker.cli.output import complain, progress
from stoker.datasets.columns import listed
from stoker.tools.doctor.examine import doctor
from stoker.tools.doctor.patient import LoaderProbe

# How the keys of a dict of loaders may begin, the likeliest first.
_TRAINING, _VALIDATION = ("train",), ("val", "dev", "eval", "test")
_SHAPES = 'Return a loader, a pair of them, or a dict such as {"train": ..., "val": ...}.'


def add(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "doctor",
        help="look for silent bugs in your loaders",
        usage="%(prog)s [-h] [--json] FILE.py:FUNCTION [-- ARGUMENT ...]",
        description="Import a file, call its function without arguments, and run stoker.doctor on "
        "the loaders that it returns. What follows -- becomes the file's own command line. What "
        "it prints goes to stderr.",
        epilog="Exits with 0 if no finding is an error, 1 if one is, and 2 on bad input or if "
        "your code raises.",
    )
    command.add_argument(
        "target",
        type=_target,
        metavar="FILE.py:FUNCTION",
        help='returns a loader, a (training, validation) pair, or {"train": ..., "val": ...}',
    )
    return command


def run(options: argparse.Namespace) -> Exit:
    file, name = options.target
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}. Give the path of a Python file.")
    with script.as_program(file, options.passed_on):
        loaders = _loaders(script.result_of(file, name), name)
        with progress("examining", None):
            report = doctor(*loaders)
    if options.json:
        script.keep_stdout_from_exit_handlers()
    print(report.to_json() if options.json else report)
    has_errors = any(finding.severity == "error" for finding in report.findings)
    return Exit.FOUND if has_errors else Exit.FINE


def _target(text: str) -> tuple[Path, str]:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form train.py:make_loaders")
    return Path(file).expanduser().resolve(), name


def _loaders(result: Any, name: str) -> list[Any]:
    """The training loader, and the validation loader if any. The rest is ignored."""
    if isinstance(result, Mapping):
        entries = {str(key): value for key, value in result.items()}
    elif isinstance(result, tuple | list):
        entries = {f"item {position}": value for position, value in enumerate(result)}
    else:
        entries = {name: result}
    loaders = {key: value for key, value in entries.items() if _is_loader(value)}
    if not loaders:
        has_datasets = any(isinstance(value, Dataset) for value in entries.values())
        kind = "None" if result is None else f"a {type(result).__name__}"
        way_out = "Wrap each dataset in one." if has_datasets else _SHAPES
        raise ValueError(f"{name} gave {kind}, and no DataLoader. {way_out}")
    chosen = list(loaders)[:2]
    if isinstance(result, Mapping) and len(loaders) > 1:
        chosen = [_key_for(_TRAINING, loaders), _key_for(_VALIDATION, loaders)]
    if others := [key for key in loaders if key not in chosen]:
        complain(f"examining {' and '.join(chosen)}, and not {', '.join(others)}.")
    return [loaders[key] for key in chosen]


def _is_loader(value: Any) -> bool:
    """Or a framework's wrapper around one."""
    try:
        return isinstance(value, Iterable) and bool(LoaderProbe("loader", value))
    except TypeError:
        return False


def _key_for(beginnings: tuple[str, ...], loaders: dict[str, Any]) -> str:
    for beginning in beginnings:
        for key in loaders:
            if key.lower().startswith(beginning):
                return key
    raise ValueError(f"cannot tell what {listed(loaders)} are for. {_SHAPES}")
