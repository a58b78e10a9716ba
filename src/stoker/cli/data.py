"""The commands that look at a dataset's files: `stoker check`, `stoker stats` and `stoker show`."""

import argparse
from pathlib import Path

from stoker.cli.arguments import Commands, add_data, open_data, positive
from stoker.cli.output import ExitCode, OutputFile, print_json, print_message, progress
from stoker.datasets.stats import compute_stats, normalize_line
from stoker.errors import printable
from stoker.tools.check import page, preview, terminal
from stoker.tools.check.results import ClassBalance, check_dataset
from stoker.tools.show.display import as_png, display, save_temporarily
from stoker.tools.show.grid import Sheet

_MOST_IMAGES = 256
_PNG_MARK = b"Software\0stoker show"


def add_check(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "check",
        help="decode every file, and list what is wrong or odd",
        description="Decode every file. List unreadable ones, exact duplicates, those that the "
        "dataset leaves out, masks that do not fit, and the class balance.",
        epilog="Exits with 1 if a sample is unreadable, or a mask is missing or of another size. "
        "Otherwise it exits with 0, or with 2 on bad input.",
    )
    add_data(command)
    command.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with thumbnails and charts"
    )
    command.set_defaults(run=_run_check)
    return command


def _run_check(options: argparse.Namespace) -> ExitCode:
    html = options.html and OutputFile(options.html, (".html", ".htm"), page.MARK)
    data = open_data(options, allow_missing=True)
    results = check_dataset(data, progress)
    if html:
        html.write(page.render(results, progress))
    if options.json:
        print_json(results.as_json())
    else:
        print(terminal.render(results))
        if html:
            print(f"The page is {printable(html.path.absolute())}")
    return ExitCode.PROBLEMS_FOUND if results.has_errors else ExitCode.OK


def add_stats(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "stats",
        help="measure the mean and standard deviation to normalise with",
        description="Measure each channel's mean and standard deviation, and count the classes.",
        epilog="Exits with 0, or with 2 on bad input or an unreadable file.",
    )
    add_data(command)
    command.set_defaults(run=_run_stats)
    return command


def _run_stats(options: argparse.Namespace) -> ExitCode:
    data = open_data(options)
    for warning in data.warnings_given:
        print_message(f"warning: {warning}")
    try:
        with progress("measuring", len(data)) as advance:
            result = compute_stats(data.dataset, advance)
    except Exception as error:
        error.add_note("stoker check lists all the files that cannot be read.")
        raise
    balance = ClassBalance.of(data.dataset)
    if options.json:
        print_json(
            {
                "files": len(data),
                "mean": result.mean,
                "std": result.std,
                "class_counts": balance.counts,
            }
        )
    else:
        parts = (
            terminal.heading(data),
            "\n".join(terminal.balance_lines(balance)),
            normalize_line(result),
        )
        print("\n\n".join(filter(None, parts)))
    return ExitCode.OK


def add_show(commands: Commands) -> argparse.ArgumentParser:
    command = commands.add_parser(
        "show",
        help="draw some of the images with their labels",
        description="Draw a shuffled batch as stoker.Images reads it, before any transform, with "
        "labels and file names.",
        epilog="Exits with 0, with 1 if a chosen file is unreadable or its mask does not fit, and "
        "2 on bad input.",
    )
    add_data(command)
    command.add_argument(
        "--png",
        type=Path,
        metavar="FILE",
        help="where to save it (default: a new temporary file, and a preview in the terminal)",
    )
    command.add_argument(
        "--images",
        type=_parse_image_count,
        default=24,
        metavar="N",
        help="how many (default: %(default)s)",
    )
    command.add_argument(
        "--seed", type=int, default=0, metavar="N", help="which ones (default: %(default)s)"
    )
    command.set_defaults(run=_run_show)
    return command


def _run_show(options: argparse.Namespace) -> ExitCode:
    png = options.png and OutputFile(options.png, (".png",), _PNG_MARK)
    data = open_data(options)
    if png and data.would_include(png.path):
        raise ValueError(
            f"{printable(png.path)} would become a part of the dataset. Save it somewhere else."
        )
    with progress("decoding", min(options.images, len(data))) as advance:
        shown = preview.load_previews(data, options.images, options.seed, advance)
    sheet = preview.make_sheet(data, shown)
    if options.json:
        images = (
            {"path": data.path(each.index), "label": data.label(each.index), "reason": each.reason}
            | ({"mask": data.mask_path(each.index) or None} if data.pairs else {})
            for each in shown
        )
        print_json({"png": _save(sheet, png), "images": images})
    elif png:
        lines = sheet.title, *sheet.warnings, f"Saved as {_save(sheet, png)}"
        print("\n".join(map(printable, lines)))
    else:
        display(sheet, None)
    return ExitCode.PROBLEMS_FOUND if sheet.warnings else ExitCode.OK


def _save(sheet: Sheet, png: OutputFile | None) -> str:
    if png is None:
        return save_temporarily(as_png(sheet))
    png.write(as_png(sheet, _PNG_MARK))
    return str(png.path.absolute())


def _parse_image_count(text: str) -> int:
    if positive(text) > _MOST_IMAGES:
        raise argparse.ArgumentTypeError(f"a picture holds {_MOST_IMAGES} images at most")
    return int(text)
