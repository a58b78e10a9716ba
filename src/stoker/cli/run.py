"""`stoker run`: a program as Python would run it, with the switch on. It imports no torch."""

import argparse
import os
import secrets
import sys
import tempfile

from stoker import switch
from stoker.system.processes import run_in_place
from stoker.system.run_settings import RunSettings

_FLAGS_WITH_VALUES = "--threads", "--cache", "--cache-dir"


def add_run(
    commands: "argparse._SubParsersAction[argparse.ArgumentParser]",
) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "run",
        help="run a program, with stoker behind its torch DataLoaders",
        description="Run a program as Python would, with stoker behind every torch DataLoader.",
        epilog="Exits with the program's own status, or with 2 for a wrong flag.",
        usage="%(prog)s [FLAGS] (SCRIPT | -m MODULE) [ARGUMENTS]",
        allow_abbrev=False,
    )
    command.add_argument("--threads", type=int, metavar="N", help="native threads for each loader")
    command.add_argument(
        "--cache", metavar="SIZE", help="room for stored pixels: auto, off, or a size such as 8GB"
    )
    command.add_argument("--cache-dir", metavar="FOLDER", help="keep them in this folder")
    command.add_argument("--quiet", action="store_true", help="print no summary at the end")
    command.set_defaults(run=_run)
    return command


def split_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Returns the command's own arguments, and those from the script or `-m` on."""
    end = 1
    while end < len(arguments) and arguments[end].startswith("-"):
        if arguments[end] == "--":
            return arguments[:end], arguments[end + 1 :]
        if arguments[end] == "-" or arguments[end].startswith("-m"):
            break
        end += 2 if arguments[end] in _FLAGS_WITH_VALUES else 1
    return arguments[:end], arguments[end:]


def _run(options: argparse.Namespace) -> int:
    program = options.passed_on
    if program in ([], ["-m"]):
        raise ValueError("name a program: stoker run train.py, or stoker run -m package.module.")
    cache = 0 if str(options.cache).lower() in ("off", "false") else options.cache
    try:
        settings = switch.with_defaults(RunSettings(), options.threads, cache, options.cache_dir)
    except ValueError as error:
        raise ValueError(_in_terms_of_flags(str(error))) from None
    # Python reports a missing script, and nothing should follow that.
    if not options.quiet and (program[0].startswith("-") or os.path.exists(program[0])):
        folder = os.path.join(tempfile.gettempdir(), f"stoker-run-{secrets.token_hex(8)}")
        settings = settings._replace(summary_folder=folder)
    command = [sys.executable, *_interpreter_flags(), *program]
    switch.export(settings)
    return run_in_place(command)


def _in_terms_of_flags(message: str) -> str:
    for argument, flag in (
        ("threads ", "--threads "),
        ("cache=", "--cache "),
        ("cache_dir=.", "--cache-dir."),
        ("cache_dir=", "--cache-dir "),
        ('"auto", False', "auto, off"),
        (", or pass None", ""),
    ):
        message = message.replace(argument, flag)
    return message


def _interpreter_flags() -> list[str]:
    """What stood before `-m stoker`, such as torchrun's `-u`."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if before[-1:] != ["-m"]:
        return []
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise ValueError(
            "Python's -E, -I and -S would keep the switch out. Leave them off, or call "
            "stoker.install() in the program."
        )
    return before[:-1]
