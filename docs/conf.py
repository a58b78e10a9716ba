"""Sphinx's settings for `make docs`.

The source folder is the repository's root, so the pages keep their relative links and the README
is the home page.
"""

import tomllib
from pathlib import Path

from sphinx.application import Sphinx

_ROOT = Path(__file__).resolve().parents[1]
_NAVIGATION = {
    "": ["docs/tutorial"],
    "Guides": [
        "docs/guides/switching",
        "docs/guides/speed",
        "docs/guides/cache",
        "docs/guides/datasets",
        "docs/guides/storage",
        "docs/guides/gpu",
        "docs/guides/distributed",
        "docs/guides/debugging",
    ],
    "Look up": ["docs/reference", "docs/figures", "examples/README", "CHANGELOG"],
    "Internals": [
        "docs/internals/architecture",
        "docs/internals/formats",
        "docs/internals/jpeg",
        "docs/internals/testing",
    ],
}

project = "stoker"
release = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]["version"]
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "examples/README.md"]
# Sphinx would walk these too, and Wine's folder in build has a link to the whole file system.
exclude_patterns = ["build", ".venv"]
nitpicky = True
myst_heading_anchors = 4
# Smart quotes would turn the two hyphens of a flag into a dash.
smartquotes = False

html_theme = "furo"
html_title = f"stoker {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_use_index = False
html_theme_options = {"top_of_page_buttons": []}


def _add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Sphinx wants the navigation in the home page, where readers of the README would see it."""
    if page == root_doc:
        for caption, pages in _NAVIGATION.items():
            options = [":hidden:", f":caption: {caption}" if caption else ""]
            source[0] += "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
