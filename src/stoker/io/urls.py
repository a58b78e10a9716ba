"""URLs as text: telling them from paths, joining them, and keeping their secrets out of print."""

import os
import re
from itertools import takewhile
from pathlib import Path

from stoker.errors import printable
from stoker.system import paths

# fsspec chains file systems with "::", as in "simplecache::s3://bucket/key".
_START = re.compile(r"(?:[a-z][\w+.-]*::)*[a-z][\w+.-]+://", re.IGNORECASE)
# A secret key may hold a slash, but what follows a host's colon is a port.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/:\s]*:(?!\d*(?:/|$))(?:(?!://)[^@\s])*)@")
# In an object's key, a question mark can also be part of the name.
_QUERY = re.compile(r"\?(?:[^\s/?]*=(?:(?!::)[^\s'\"])*|[\w%-]+$)")
# In an HTTP URL it cannot, and the query is all that follows, whatever characters it has.
_WEB_LINK = re.compile(r"(?:^|(?<=::))https?://[^?]*", re.IGNORECASE)
_QUERY_IN_TEXT = re.compile(r"\?\S*[^\s'\")]")
_SCHEME = re.compile(r"(?:^|(?<=::))([a-z][\w+.-]*)(?=::|://)", re.IGNORECASE)
_FILE = "file://"
WEB = ("http", "https")


def is_url(location: str) -> bool:
    return "://" in location and _START.match(location) is not None


def decode_location(location: str | bytes | os.PathLike[str]) -> str:
    """The location as text. A file:// URL becomes its path, which the core reads by itself."""
    text = os.fsdecode(location)
    return paths.path_of_file_url(text[len(_FILE) :]) if text.startswith(_FILE) else text


def make_absolute(location: str | bytes | os.PathLike[str]) -> str:
    """A location that stays valid when the working directory changes."""
    text = decode_location(location)
    return text if is_url(text) else str(Path(os.path.expanduser(text)).absolute())


def strip_secrets(location: str) -> str:
    """The location without a URL's login and query, either of which can be a credential."""
    if not is_url(location):
        return location
    return _QUERY.sub("", _without_web_query(_LOGIN.sub("", location)))


def _without_web_query(url: str) -> str:
    link = _WEB_LINK.search(url)
    return url[: link.end()] if link else url


def format_location(location: str) -> str:
    """The location for a message, with no credentials and no control characters."""
    return printable(strip_secrets(location))


def scrub_message(text: str, url: str) -> str:
    """Cleans a library's message about `url`, which may quote any part of it in any spelling."""
    logins = [login[:-1] for login in _LOGIN.findall(url)]
    if _WEB_LINK.search(url):
        # The message may also quote a redirect's query, which is not in `url`.
        text = _QUERY_IN_TEXT.sub("", _LOGIN.sub("", text.replace(url, strip_secrets(url))))
    text = _QUERY.sub("", _LOGIN.sub("", text))
    for secret in [*logins, *(login.rpartition(":")[2] for login in logins)]:
        text = text.replace(secret, "...") if secret else text
    return text


def split_url(url: str) -> tuple[str, str, str]:
    """Cuts a URL around the link that has the path.

    The three parts are the earlier links of a chain, that link, and its query with any later links.
    """
    start = url.rfind("::", 0, url.index("://"))
    start = 0 if start < 0 else start + 2
    if link := _WEB_LINK.match(url, start):
        return url[:start], link[0], url[link.end() :]
    end = url.find("::", start)
    end = len(url) if end < 0 else end
    query = _QUERY.search(url, start, end)
    end = query.start() if query else end
    return url[:start], url[start:end], url[end:]


def scheme_of(location: str) -> str:
    """The scheme of the link that has the path."""
    return split_url(location)[1].partition(":")[0].lower() if is_url(location) else "file"


def schemes_in(url: str) -> list[str]:
    return _SCHEME.findall(_without_web_query(url))


def is_chain(url: str) -> bool:
    """Nothing can follow an HTTP link, so a "::" in one is part of its host, path or query."""
    return "::" in url and not _WEB_LINK.match(url)


def join_url(folder: str, relative: str) -> str:
    before, own, after = split_url(folder)
    return f"{before}{own}{'' if own.endswith('/') else '/'}{relative}{after}"


def parent_and_name(url: str) -> tuple[str, str]:
    before, own, after = split_url(url)
    scheme, _, path = own.partition("://")
    folder, _, name = path.rstrip("/").rpartition("/")
    return f"{before}{scheme}://{folder}{after}", name


def folder_of(location: str) -> str:
    return parent_and_name(location)[0] if is_url(location) else os.path.dirname(location)


def common_start(locations: list[str]) -> str:
    """The folder that holds all these locations, or "" if there is none."""
    if all(map(os.path.isabs, locations)):
        return paths.common_folder(locations)
    levels = zip(*(location.split("/") for location in locations), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
