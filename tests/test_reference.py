"""The reference has what the docstrings and the argument parsers say."""

import re

from scripts.reference import PAGE, render
from tests.test_public_api import FLAGS, SIGNATURES


def test_the_page_is_up_to_date():
    page = PAGE.read_text(encoding="utf-8")
    assert page == render(page), "Run `make docs`, or `python scripts/reference.py`."


def test_every_public_name_has_a_description():
    page = PAGE.read_text(encoding="utf-8")
    described = re.findall(r"^#{3,4} (\S+)\n\n(?:```py\n[^`]*```\n\n)?[A-Z`]", page, re.MULTILINE)
    assert {*SIGNATURES, "StokerWarning"} <= set(described)


def test_every_command_and_flag_is_listed():
    page = PAGE.read_text(encoding="utf-8")
    assert re.findall(r"^### stoker (\w+)", page, re.MULTILINE) == list(FLAGS)
    assert set(" ".join(FLAGS.values()).split()) <= set(re.findall(r"`(--[\w-]+)", page))
