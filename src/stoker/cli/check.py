"""`stoker check`."""

import argparse
from pathlib import Path

from stoker.cli.arguments import Commands, add_data, open_data
from stoker.cli.destination import Destination
from stoker.cli.exits import Exit
from stoker.cli.output import print_json, progress
from stoker.errors import printable
from stoker.tools.check import document, page, text
from stoker.tools.check.findings import examine


def add(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "check",
        help="decode every file, and list what is wrong or odd",
        description="Decode every file as stoker.Images does. List unreadable files, duplicates, "
        "odd modes and sizes, the files that the dataset leaves out, and the class balance.",
        epilog="Exits with 0 if every file is readable, 1 if not, and 2 on bad input.",
    )
    add_data(command)
    command.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with thumbnails and charts"
    )
    return command


def run(options: argparse.Namespace) -> Exit:
    html = options.html and Destination(options.html, (".html", ".htm"), page.MARK)
    subject = open_data(options, despite_missing=True)
    findings = examine(subject, progress)
    if html:
        html.write(page.render(findings, progress))
    if options.json:
        print_json(document.of(findings))
    else:
        print(text.render(findings))
        if html:
            print(f"The page is {printable(html.path.absolute())}")
    return Exit.FOUND if findings.unreadable_count else Exit.FINE
