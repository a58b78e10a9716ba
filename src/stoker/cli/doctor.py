"""`stoker doctor`: getting loaders from the user's file, and examining them."""

import argparse
import atexit
import contextlib
import importlib
import inspect
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from torch.utils.data import Dataset

from stoker.cli.arguments import Commands
from stoker.cli.output import ExitCode, print_message, progress
from stoker.datasets.columns import listed
from stoker.tools.doctor.examine import doctor
from stoker.tools.doctor.reader import LoaderReader

_STDOUT, _STDERR = 1, 2
_MOST_FRAMES = 5
# How the keys of a dict of loaders may begin, the likeliest first.
_TRAINING, _VALIDATION = ("train",), ("val", "dev", "eval", "test")
_WAY_OUT = 'Return a loader, a pair of them, or a dict such as {"train": ..., "val": ...}.'


def add_doctor(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "doctor",
        help="look for silent bugs in your loaders",
        usage="%(prog)s [-h] [--json] FILE.py:FUNCTION [-- ARGUMENT ...]",
        description="Run stoker.doctor on the loaders that a function returns. The file's "
        "top-level code runs too, so keep the training under `if __name__ == '__main__'`.",
        epilog="What follows -- becomes the file's own command line, and what it prints goes to "
        "stderr. Exits with 0 if no finding is an error, 1 if one is, and 2 on bad input or if "
        "your code raises.",
    )
    command.add_argument(
        "target",
        type=_parse_target,
        metavar="FILE.py:FUNCTION",
        help='returns or holds a loader, a pair of them, or {"train": ..., "val": ...}',
    )
    command.set_defaults(run=_run)
    return command


def _run(options: argparse.Namespace) -> ExitCode:
    file, name = options.target
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}. Give the path of a Python file.")
    with _run_as_program(file, options.passed_on):
        loaders = _choose_loaders(_call_from_file(file, name), name)
        with progress("examining", None):
            report = doctor(*loaders)
    if options.json:
        # This runs before the user's exit handlers, so what they print stays out of the JSON.
        atexit.register(os.dup2, _STDERR, _STDOUT)
    print(report.to_json() if options.json else report)
    has_errors = any(finding.severity == "error" for finding in report.findings)
    return ExitCode.PROBLEMS_FOUND if has_errors else ExitCode.OK


def _parse_target(text: str) -> tuple[Path, str]:
    file, _, name = text.rpartition(":")
    if not file or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form train.py:make_loaders")
    return Path(file).expanduser().resolve(), name


def _choose_loaders(result: Any, name: str) -> list[Any]:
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
        way_out = "Wrap each dataset in one." if has_datasets else _WAY_OUT
        raise ValueError(f"{name} gave {kind}, and no DataLoader. {way_out}")
    chosen = list(loaders)[:2]
    if isinstance(result, Mapping) and len(loaders) > 1:
        chosen = [_key_for(_TRAINING, loaders), _key_for(_VALIDATION, loaders)]
    if others := [key for key in loaders if key not in chosen]:
        print_message(f"examining {' and '.join(chosen)}, and not {', '.join(others)}.")
    return [loaders[key] for key in chosen]


def _is_loader(value: Any) -> bool:
    """A framework's wrapper around a loader counts too."""
    try:
        return isinstance(value, Iterable) and bool(LoaderReader("loader", value))
    except TypeError:
        return False


def _key_for(beginnings: tuple[str, ...], loaders: dict[str, Any]) -> str:
    for beginning in beginnings:
        for key in loaders:
            if key.lower().startswith(beginning):
                return key
    raise ValueError(f"cannot tell what {listed(loaders)} are for. {_WAY_OUT}")


@contextlib.contextmanager
def _run_as_program(file: Path, arguments: Sequence[str]) -> Iterator[None]:
    """Makes the file's neighbours importable, gives it `sys.argv`, and sends stdout to stderr."""
    path, argv = sys.path[:], sys.argv
    sys.path[:0] = dict.fromkeys(map(str, (file.parent, _import_root(file)[0], Path.cwd())))
    sys.argv = [str(file), *arguments]
    sys.stdout.flush()
    # The descriptor is redirected too, for child processes and C libraries.
    kept = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, _STDOUT)
        os.close(kept)
        sys.path[:], sys.argv = path, argv


def _call_from_file(file: Path, name: str) -> Any:
    """What the function returns, or the variable holds. Any failure is a ValueError."""
    with _report_failure(file, f"importing {file.name}"):
        module = _import_file(file)
    if not hasattr(module, name):
        functions = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        has = f"Its functions are {listed(functions)}." if functions else "It has no functions."
        raise ValueError(
            f"{file.name} has no {name!r}. {has} Code under if __name__ == '__main__' is not run."
        )
    if not callable(function := getattr(module, name)):
        return function
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise ValueError(
            f"cannot call {name}(): {error}. Give its arguments defaults, or name a function "
            "that calls it."
        ) from None
    with _report_failure(file, f"{name}()"):
        return function()


def _import_root(file: Path) -> tuple[Path, str]:
    """The folder that the file is imported from, and its package there, if it is in one."""
    top = file.parent
    while (top / "__init__.py").is_file() and top.name.isidentifier():
        top = top.parent
    return top, ".".join(file.parent.relative_to(top).parts)


def _import_file(file: Path) -> ModuleType:
    """The module gets the file's name if that is free, so spawned workers find its classes."""
    name = file.stem.replace(".", "_")
    if package := _import_root(file)[1]:
        importlib.import_module(package)
        name = package if name == "__init__" else f"{package}.{name}"
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
        name += "_"
    loader = SourceFileLoader(name, str(file))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


@contextlib.contextmanager
def _report_failure(file: Path, what: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise ValueError(
            f"{what} ended the program ({error.code!r}):\n{_own_lines(file, error)}If it parses "
            "arguments, put them after --, as in: stoker doctor train.py:loaders -- --data photos"
        ) from None
    except Exception as error:
        problem = "".join(traceback.format_exception_only(error)).rstrip()
        raise ValueError(f"{what} failed:\n{_own_lines(file, error)}{problem}") from None


def _own_lines(file: Path, error: BaseException) -> str:
    """The last steps through the user's code, without stoker's and the libraries'."""
    folders = sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1])
    foreign = (*(os.path.join(folder, "") for folder in folders), "<")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == str(file)
        or not (frame.filename.startswith(foreign) or "site-packages" in Path(frame.filename).parts)
    ]
    return "".join(
        f"  {frame.filename}, line {frame.lineno}, in {frame.name}\n    {frame.line}\n"
        for frame in frames[-_MOST_FRAMES:]
    )
