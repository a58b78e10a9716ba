"""`stoker bench`: its arguments. The measuring is in `tools.bench`."""

import argparse
from pathlib import Path

from stoker.cli.arguments import Commands, add_data_flags, data_options, positive
from stoker.cli.output import ExitCode, print_json
from stoker.tools.bench.run import bench


def add_bench(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "bench",
        help="compare stoker with torch's loader",
        description="Time torch's loader and stoker's on ImageNet's training transforms, and check "
        "the batches.",
        epilog="Exits with 0 if the batches were identical, 1 if not, and 2 on bad input.",
    )
    command.add_argument(
        "data",
        nargs="?",
        type=Path,
        metavar="DATA",
        help="a folder of images, or a table of them (default: generated JPEGs)",
    )
    add_data_flags(command)
    command.add_argument(
        "--images",
        type=positive,
        default=1024,
        metavar="N",
        help="images an epoch (default: %(default)s)",
    )
    command.add_argument(
        "--rounds",
        type=positive,
        default=3,
        metavar="N",
        help="timed epochs each (default: %(default)s)",
    )
    command.set_defaults(run=_run)
    return command


def _run(options: argparse.Namespace) -> ExitCode:
    def say(text: str) -> None:
        if not options.json:
            print(text, flush=True)

    with data_options(options) as given:
        outcome = bench(options.data, given, options.images, options.rounds, say)
    if options.json:
        print_json(outcome.as_json())
    return ExitCode.OK if outcome.identical else ExitCode.PROBLEMS_FOUND
