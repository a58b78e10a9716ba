"""The `stoker` command: arguments, exit codes, and no traceback for a user's mistake.

Each command has a function that adds its parser, and sets `run` to the function that runs it.
"""

import argparse
import atexit
import gc
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from stoker.cli import run
from stoker.cli.output import ExitCode, print_message


def main(arguments: Sequence[str] | None = None) -> int:
    # Collecting torch's objects one last time would delay the exit by seconds, after Ctrl-C too.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # The terminal's encoding may lack a letter of some file's name.
            stream.reconfigure(errors="backslashreplace")
    options = _parse(list(sys.argv[1:] if arguments is None else arguments))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
            # Pillow's remarks on single files do not name them, and would bury the result.
            warnings.filterwarnings("ignore", module="PIL")
            code = int(options.run(options))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # Python flushes again on its way out, and would report the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.PIPE_CLOSED
    except Exception as error:
        if not _is_bad_input(error):
            traceback.print_exc()
            return ExitCode.CRASHED
        print_message(str(error) or type(error).__name__, *getattr(error, "__notes__", ()))
        return ExitCode.BAD_INPUT
    return code


def _is_bad_input(error: Exception) -> bool:
    """Any exception from inside Pillow counts, since a damaged file can cause any type."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return isinstance(error, OSError | ValueError | ImportError) or any(
        module.startswith("PIL.") for module in modules
    )


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="stoker", description="A fast, exact image data loader.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    run.add_run(commands)
    passed_on: list[str] = []
    if arguments[:1] == ["run"]:
        arguments, passed_on = run.split_program(arguments)
    else:
        add_tools(commands)
    # argparse cannot take free arguments both before and after an option.
    if arguments[:1] == ["doctor"] and "--" in arguments:
        end = arguments.index("--")
        arguments, passed_on = arguments[:end], arguments[end + 1 :]
    return parser.parse_args(arguments, argparse.Namespace(passed_on=passed_on))


def add_tools(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """These import torch, for which `stoker run` does not wait."""
    from stoker.cli import bench, cache, data, doctor

    for add_command in (
        data.add_check,
        data.add_stats,
        data.add_show,
        doctor.add_doctor,
        bench.add_bench,
        cache.add_cache,
    ):
        command = add_command(commands)
        # An abbreviation would stop working when a flag is added.
        command.allow_abbrev = False
        command.add_argument("--json", action="store_true", help="print the result as JSON")
