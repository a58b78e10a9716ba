"""Which failures are tried again and for how long, through each storage's real package."""

import json
import os
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from stoker import DataLoader, Images
from stoker.errors import StokerWarning
from stoker.io import clients, remote, retries
from tests.internals import filesystem_of, forget_connections, forget_outages
from tests.servers import ScriptedServer
from tests.tars import photo

fsspec = pytest.importorskip("fsspec")

_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_DEFAULT_REGION": "us-east-1",
    "NO_GCE_CHECK": "true",
    # It would ask Google's own servers what kind of bucket this is.
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
}
_PACKAGES = {"http": "aiohttp", "s3": "s3fs", "gs": "gcsfs"}
_S3_CODES = {400: "InvalidToken", 401: "Unauthorized", 403: "AccessDenied", 404: "NoSuchKey"}


@pytest.fixture
def server():
    """One for each test, since a client's parallel requests can arrive after the test's end."""
    with ScriptedServer() as own, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in _ENVIRONMENT.items():
            patch.setenv(name, value)
        settings = {
            "s3": {"endpoint_url": own.url, "key": "dummy", "secret": "dummy"},
            "gs": {"endpoint_url": own.url, "token": "anon", "project": "dummy"},
        }
        for scheme, options in settings.items():
            patch.setitem(fsspec.config.conf, scheme, options)
        forget_connections(patch)
        yield own
        own.shutdown()


@pytest.fixture(params=_PACKAGES)
def root(request, server):
    pytest.importorskip(_PACKAGES[request.param])
    yield server.url if request.param == "http" else f"{request.param}://bucket"
    forget_outages()


@pytest.fixture
def clock(monkeypatch):
    """The time as retries see it. Only their pauses, and the test, move it."""
    own = SimpleNamespace(now=0.0, monotonic=lambda: own.now)
    monkeypatch.setattr(retries, "time", own)
    monkeypatch.setattr(retries, "sleep", lambda seconds: setattr(own, "now", own.now + seconds))
    monkeypatch.setattr(clients, "_PAGE_RETRY_PAUSES", (0, 0))
    return own


def failure(root, status):
    if root.startswith("s3"):
        code = _S3_CODES.get(status, "InternalError")
        return status, f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode(), {}
    message = "Invalid Credentials" if status == 401 else "no"
    return status, json.dumps({"error": {"code": status, "message": message}}).encode(), {}


@pytest.mark.parametrize(
    ("status", "kind"),
    [(400, OSError), (401, PermissionError), (403, PermissionError), (404, FileNotFoundError)],
)
def test_a_refusal_is_not_tried_again(server, root, clock, status, kind):
    server.answer = lambda path: failure(root, status)
    with pytest.raises(OSError, match=rf"{root}/a/1\.jpg") as caught:
        remote.read(f"{root}/a/1.jpg")
    assert (type(caught.value), len(server.asked)) == (kind, 1)
    for look in (remote.stat, remote.list_folder):
        with pytest.raises(kind):
            look(f"{root}/a")
    assert clock.now == 0


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503])
def test_a_busy_server_is_tried_again(server, root, clock, status):
    answers = iter([failure(root, status)] * 2 + [(200, b"contents", {})])
    server.answer = lambda path: next(answers)
    assert remote.read(f"{root}/1.jpg") == b"contents"
    assert clock.now > 0


def test_an_answer_that_is_cut_short_is_asked_for_again(server, root, clock):
    answers = iter([(200, b"cont", {"Content-Length": 8}), (200, b"contents", {})])
    server.answer = lambda path: next(answers)
    assert remote.read(f"{root}/1.jpg") == b"contents"


def test_a_refusal_stands_although_the_server_was_busy_before(server, root, clock):
    answers = iter([failure(root, 503)])
    server.answer = lambda path: next(answers, failure(root, 403))
    with pytest.raises(PermissionError):
        remote.read(f"{root}/1.jpg")
    assert len(server.asked) == 2


def test_a_forbidden_object_is_skipped_without_a_pause(server, root, clock):
    server.answer = lambda path: failure(root, 403) if "1.jpg" in path else (200, photo(0), {})
    images = Images([f"{root}/{n}.jpg" for n in range(3)])
    loader = DataLoader(images, 3, on_error="skip", cache=False)
    with pytest.warns(StokerWarning, match="skipping .*PermissionError"):
        assert list(map(len, loader)) == [2]
    assert clock.now == 0


def listing(root, clock, fails):
    """Six pages, each of which takes half the patience."""

    def answer(path):
        query = parse_qs(urlsplit(path).query)
        page = int(query.get("continuation-token", query.get("pageToken", "0"))[0])
        clock.now += retries.PATIENCE_SECONDS / 2
        if fails(page):
            return failure(root, 500)
        if root.startswith("gs"):
            more = {"nextPageToken": str(page + 1)} if page < 5 else {}
            items = [{"name": f"a/{page}.jpg", "size": 9}]
            return 200, json.dumps({"kind": "storage#objects", "items": items} | more).encode(), {}
        more = f"<NextContinuationToken>{page + 1}</NextContinuationToken>"
        keys = f"<Contents><Key>a/{page}.jpg</Key><Size>9</Size></Contents>"
        text = f"<IsTruncated>{str(page < 5).lower()}</IsTruncated>{more}{keys}"
        return 200, f"<ListBucketResult>{text}</ListBucketResult>".encode(), {}

    return answer


@pytest.mark.parametrize("root", ["s3", "gs"], indirect=True)
@pytest.mark.parametrize(
    ("failing", "requests"),
    [([4], 7), ([1, 2, 3, 4, 5], 11), ([4, 4, 4], 13)],
    ids=["one page", "every later page", "so often that it starts over"],
)
def test_a_long_listing_outlasts_failures(server, root, clock, failing, requests):
    left = list(failing)
    server.answer = listing(root, clock, lambda page: page in left and not left.remove(page))
    assert len(Images.from_folder(f"{root}/a")) == 6
    assert len(server.asked) == requests


@pytest.mark.parametrize("root", ["s3", "gs"], indirect=True)
def test_a_long_listing_that_always_fails_ends(server, root, clock):
    server.answer = listing(root, clock, lambda page: page == 4)
    with pytest.raises(ConnectionError, match=rf"{root}/a.*60 s"):
        remote.list_folder(f"{root}/a")
    assert len(server.asked) == 2 * 7


def attempts(clock, outage, *outcomes):
    """Each outcome is how long an attempt takes, and the error that it ends with."""
    remaining = iter(outcomes)

    def request():
        seconds, error = next(remaining, (0, None))
        clock.now += seconds
        if error:
            raise error
        return "contents"

    return retries.retry(request, "s3://bucket/a", outage)


def test_a_call_that_begins_once_the_patience_is_spent_has_one_try(clock):
    outage = retries.Outage()
    with pytest.raises(ConnectionError):
        attempts(clock, outage, *[(1, TimeoutError())] * 99)
    assert 60 < clock.now < 65
    with pytest.raises(ConnectionError):
        attempts(clock, outage, (1, TimeoutError()))


def test_a_long_call_does_not_pay_for_the_failures_of_others_meanwhile(clock):
    outage = retries.Outage()
    for now in (0, 50):
        outage.note_failure(now, was_answered=True)
    assert attempts(clock, outage, (100, TimeoutError())) == "contents"


def test_a_server_that_is_starting_may_deny_having_an_object(clock):
    outcomes = (0, ConnectionRefusedError()), (0, FileNotFoundError())
    assert attempts(clock, retries.Outage(), *outcomes) == "contents"


@pytest.mark.parametrize("root", ["gs"], indirect=True)
def test_credentials_that_cannot_be_renewed_are_a_refusal(server, root, clock, monkeypatch):
    from google.oauth2.credentials import Credentials

    own = Credentials(None, "dummy", None, f"{server.url}/token", "dummy", "dummy")
    monkeypatch.setattr(filesystem_of(root).credentials, "credentials", own)
    server.answer = lambda path: (400, b'{"error": "invalid_grant"}', {})
    with pytest.raises(PermissionError, match=rf"{root}/1\.jpg.*credentials"):
        remote.read(f"{root}/1.jpg")
    assert server.asked == ["/token"]
