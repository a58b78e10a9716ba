"""Loads the templates of HTML reports, which quote the user's file and class names."""

import jinja2

from stoker.errors import printable


def make_environment(package: str) -> jinja2.Environment:
    """For the templates in `package`. Every value is made printable, and then escaped as HTML."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        finalize=_make_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _make_printable(value: object) -> object:
    """Spells out control characters, except in the markup that a template's macros return."""
    return value if hasattr(value, "__html__") else printable(value)
