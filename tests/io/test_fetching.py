"""Loaders over URLs: what is fetched and when, and what happens when that fails."""

import io
import threading
import traceback
from collections import Counter

import pytest
from torchvision import transforms

from stoker import DataLoader, Images
from stoker.cache import policy
from stoker.errors import StokerWarning
from stoker.io import concurrency
from tests.ctrl_c import ctrl_c
from tests.internals import (
    counters_of,
    download_files_of,
    persistent_workers_of,
    pixels_of,
)
from tests.io.helpers import is_idle, wait_until
from tests.messages import assert_names
from tests.support import assert_native, assert_obeys_rule, assert_same, exif_with, picture
from tests.tars import photo, write_shards

COUNT = 24
# Planning compares four samples with the dataset's own, which reads each twice.
CHECKED = 8


@pytest.fixture
def urls(web):
    for n in range(COUNT):
        (web.folder / f"{n}.jpg").write_bytes(photo(n))
    return [f"{web.url}/{n}.jpg" for n in range(COUNT)]


@pytest.fixture(params=["files", "shards"])
def open_remote(request, web, urls, train_transform):
    write_shards(web.folder)
    if request.param == "files":
        return lambda: Images(urls, range(COUNT), transform=train_transform)
    return lambda: Images.from_tar(f"{web.url}/shard-{{00..02}}.tar", transform=train_transform)


def requests_in_a_pass(web, loader):
    web.take_sent()
    list(loader)
    return len(web.take_sent())


def test_remote_samples_are_native_and_fetched_once_a_pass(web, open_remote):
    loader = DataLoader(open_remote(), 5, shuffle=True, cache=False)
    assert_native(loader)
    assert requests_in_a_pass(web, loader) == COUNT
    assert_names(loader.explain(), "Remote", "every epoch", "cache_dir=")


def test_cached_pixels_are_not_fetched(web, open_remote):
    loader = DataLoader(open_remote(), 5, shuffle=True)
    assert_native(loader)
    assert requests_in_a_pass(web, loader) == 0
    assert_native(loader)


@pytest.mark.parametrize("cache", ["auto", False])
def test_with_a_disk_cache_each_file_is_fetched_once(web, open_remote, tmp_path, cache):
    def run():
        dataset = open_remote()
        indexing = len(web.take_sent())
        loader = DataLoader(dataset, 5, shuffle=True, seed=1, cache=cache, cache_dir=tmp_path / "c")
        return indexing, [requests_in_a_pass(web, loader) for _ in range(2)], loader

    assert run()[1] == [CHECKED + COUNT, 0]
    indexing, requests, loader = run()
    assert (indexing, requests) == (0, [CHECKED, 0])
    assert_native(loader)
    assert_names(loader.explain(), "Remote", COUNT, tmp_path / "c")


def test_a_size_bounds_files_and_pixels_together(web, urls, tmp_path, train_transform):
    loader = DataLoader(
        Images(urls, transform=train_transform), 4, cache="30kB", cache_dir=tmp_path
    )
    assert_native(loader)
    assert 0 < requests_in_a_pass(web, loader) < COUNT
    assert sum(path.stat().st_size for path in tmp_path.glob("*.cache")) <= 30_000


@pytest.mark.parametrize("where", ["memory", "disk", "disk, no pixels"])
def test_a_changed_object_is_fetched_again(web, urls, tmp_path, train_transform, where):
    options = {"cache_dir": None if where == "memory" else tmp_path}
    options["cache"] = False if "no pixels" in where else "auto"
    loader = DataLoader(Images(urls, transform=train_transform), 4, **options)
    list(loader)
    (web.folder / "5.jpg").write_bytes(photo(99))
    assert requests_in_a_pass(web, loader) == 1
    assert_native(loader)


def test_objects_whose_changes_cannot_be_noticed_are_not_cached(web, urls, tmp_path):
    web.gives_tags = False
    loader = DataLoader(Images(urls), None, cache_dir=tmp_path)
    list(loader)
    assert requests_in_a_pass(web, loader) == COUNT
    assert_names(loader.explain(), COUNT, "not cached")


def test_a_damaged_copy_is_fetched_again(web, urls, tmp_path, train_transform):
    loader = DataLoader(Images(urls, transform=train_transform), 4, cache=False, cache_dir=tmp_path)
    list(loader)
    path = download_files_of(loader)[0].path
    with open(path, "r+b") as file:
        file.seek(path.read_bytes().index(photo(7)) + 700)
        file.write(b"damage")
    with pytest.warns(StokerWarning, match="is damaged"):
        assert_native(loader)
    assert requests_in_a_pass(web, loader) == 0


def test_pillow_and_later_code_work_from_the_fetched_bytes(web, urls):
    for n, (kind, options) in enumerate(
        [("BMP", {}), ("WEBP", {}), ("JPEG", {"exif": exif_with(6)})]
    ):
        picture(40, 56).save(file := io.BytesIO(), kind, **options)
        (web.folder / f"{n}.jpg").write_bytes(file.getvalue())
    steps = transforms.Compose([transforms.Resize(20), lambda image: image.rotate(5)])
    loader = DataLoader(Images(urls, transform=steps), 4, collate_fn=list)
    counters = assert_obeys_rule(loader)
    assert (counters.core, counters.pillow) == (COUNT - 2, 2)
    # The lambda can see metadata, which the cache has only for the two that Pillow decoded.
    assert requests_in_a_pass(web, loader) == COUNT - 2
    assert assert_obeys_rule(loader).cache_hits == COUNT


@pytest.mark.needs("fork")
def test_forked_workers_fetch_and_leave_the_parents_connections_alone(web, urls, tmp_path):
    steps = transforms.Compose([transforms.RandomCrop(32), lambda image: image.rotate(5)])
    options = {"num_workers": 2, "persistent_workers": True, "collate_fn": list}
    loader = DataLoader(Images(urls, transform=steps), 4, **options, cache_dir=tmp_path)
    assert assert_obeys_rule(loader).core == COUNT
    workers = persistent_workers_of(loader)
    assert requests_in_a_pass(web, loader) == 0
    assert persistent_workers_of(loader) is workers
    (web.folder / "5.jpg").write_bytes(photo(99))
    assert assert_obeys_rule(loader).core == COUNT


def test_reads_are_concurrent_and_ahead_by_a_bounded_number_of_bytes(
    web, urls, train_transform, monkeypatch
):
    monkeypatch.setattr(policy, "_GROUP_BYTES", 7 * len(photo(0)))
    many = [f"{url}?copy={n}" for n in range(10) for url in urls]
    loader = DataLoader(Images(many, transform=train_transform), 8, cache=False)
    loader.explain()
    web.take_sent()
    # No answer comes until two batches' requests are waiting together.
    together = threading.Event()
    waiting = []

    def hold(name):
        waiting.append(name)
        if len(waiting) >= 16:
            together.set()
        return None if together.wait(30) else 400

    web.on_get = hold
    batches = iter(loader)
    next(batches)
    wait_until(is_idle)
    assert 16 <= len(web.take_sent()) <= 8 * 8


def test_transient_failures_are_retried(web, open_remote):
    loader = DataLoader(open_remote(), 6, seed=0, cache=False)
    expected, tries = list(loader), Counter()

    def fail_at_first(name):
        tries[name] += 1
        return {1: 503, 2: 429}.get(tries[name])

    web.on_get = fail_at_first
    loader.set_epoch(0)
    assert_same(list(loader), expected)
    assert counters_of(loader).python == 0


def test_retries_end_with_an_error_that_shows_no_credentials(
    web, urls, train_transform, impatient, tmp_path
):
    # Made so that the source lines in a traceback do not hold them.
    secret = "".join(reversed("terces"))
    signed = [url.replace("://", f"://me:{secret}@") + f"?token={secret}" for url in urls]
    dataset = Images(signed, transform=train_transform)
    loader = DataLoader(dataset, 6, cache_dir=tmp_path)
    assert_native(loader)
    said = [repr(dataset), str(loader.explain()), pixels_of(dataset).name(0)]
    said += [path.read_bytes().decode("latin-1") for path in tmp_path.glob("*.cache")]
    loader.cache_dir, loader.cache = None, False
    for status, kind, message in [
        (404, FileNotFoundError, ""),
        (403, OSError, "403.*credentials"),
        (500, ConnectionError, r"0\.3 s"),
    ]:
        tries = []
        web.on_get = lambda name, status=status, tries=tries: tries.append(name) or status
        with pytest.raises(kind, match=rf"(?s){web.url}/0\.jpg \(sample 0\).*{message}") as caught:
            list(loader)
        assert len(tries) < 10 * COUNT
        said += traceback.format_exception(caught.value)
    for open_dataset in (Images.from_tar, Images.from_table, Images.from_folder):
        with pytest.raises(OSError, match=web.url) as caught:
            open_dataset(signed[0])
        said += traceback.format_exception(caught.value)
    assert [text for text in said if secret in text] == []


def test_a_missing_object_can_be_skipped(web, urls, train_transform):
    (web.folder / "7.jpg").unlink()
    loader = DataLoader(Images(urls, transform=train_transform), 12, on_error="skip")
    with pytest.warns(StokerWarning, match="skipping"):
        assert list(map(len, loader)) == [11, 12]
    assert [skipped.path for skipped in loader.skipped] == [urls[7]]


@pytest.mark.parametrize("ending", ["break", "ctrl-c", "ctrl-c while planning", "timeout"])
def test_a_pass_ends_while_reads_are_pending(web, urls, train_transform, ending):
    # The first batch comes once two groups have arrived.
    many = [f"{urls[n >= 192]}?copy={n}" for n in range(600)]
    timeout = 0.2 * (ending == "timeout")
    loader = DataLoader(Images(many, transform=train_transform), 8, cache=False, num_workers=1)
    if "planning" not in ending:
        loader.explain()
    loader.timeout = timeout
    asked, released = [], threading.Event()

    def hang(name):
        asked.append(name)
        if ending.startswith("ctrl-c") and name is asked[0]:
            press()
        if ending != "break" or name == "1.jpg":
            released.wait(60)

    web.on_get = hang
    try:
        if ending == "break":
            for _ in loader:
                break
        else:
            with ctrl_c() as press, pytest.raises(RuntimeError if timeout else KeyboardInterrupt):
                list(loader)
    finally:
        released.set()
    wait_until(is_idle)
    assert len(asked) <= 192 * (ending == "break") + concurrency.MAX_ASYNC_REQUESTS
