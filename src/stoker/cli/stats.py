"""`stoker stats`."""

import argparse

from stoker.cli.arguments import Commands, add_data, open_data
from stoker.cli.exits import Exit
from stoker.cli.output import complain, print_json, progress
from stoker.datasets.stats import gather, normalize_line
from stoker.tools.check.balance import Balance
from stoker.tools.check.text import balance_lines, heading


def add(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "stats",
        help="measure the mean and standard deviation to normalise with",
        description="Measure each channel's mean and standard deviation over all pixels, on the "
        "[0, 1] scale, and count the classes.",
        epilog="Exits with 0, or with 2 on bad input or an unreadable file.",
    )
    add_data(command)
    return command


def run(options: argparse.Namespace) -> Exit:
    subject = open_data(options)
    for remark in subject.remarks:
        complain(f"warning: {remark}")
    try:
        with progress("measuring", len(subject)) as advance:
            result = gather(subject.dataset, advance)
    except Exception as error:
        error.add_note("stoker check lists all the files that cannot be read.")
        raise
    balance = Balance.of(subject.dataset)
    if options.json:
        print_json(
            {
                "files": len(subject),
                "mean": result.mean,
                "std": result.std,
                "class_counts": balance.counts,
            }
        )
    else:
        parts = heading(subject), "\n".join(balance_lines(balance)), normalize_line(result)
        print("\n\n".join(filter(None, parts)))
    return Exit.FINE
