import itertools
import multiprocessing
import os
import random
import sys
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision.transforms import v2

import stoker
from stoker.errors import StokerWarning
from tests.internals import counters_of
from tests.messages import naming
from tests.order.resuming import assert_resumes, loaded, state_after
from tests.support import assert_same, picture

LENGTHS = [3, 0, 7, 1, 5] * 4
FILES = [f"{number}.txt" for number in range(len(LENGTHS))]
ITEMS = [100 * file + line for file, length in enumerate(LENGTHS) for line in range(length)]


def read(name):
    file = int(name.removesuffix(".txt"))
    return range(100 * file, 100 * file + LENGTHS[file])


def generate():
    yield from ITEMS


def noisy(item):
    return item, torch.rand(()) + random.random() + np.random.rand()


SOURCES = {
    "files": {"source": FILES, "read": read},
    "function": {"source": generate},
    "list": {"source": ITEMS},
}


def streaming(kind="files", batch_size=6, buffer=40, transform=noisy, **options):
    stream = stoker.Stream(**SOURCES[kind], shuffle_buffer=buffer, transform=transform)
    return stoker.DataLoader(stream, batch_size, **{"seed": 1} | options)


def pairs(batches):
    return [pair for a, b in batches for pair in zip(a.tolist(), b.tolist(), strict=True)]


def items(batches):
    return [item for item, _ in pairs(batches)]


class Log:
    """A `read` that notes in a file which process opens and closes what."""

    def __init__(self, folder, length=None):
        self.path, self.length = folder / "log", length

    def __call__(self, name):
        self.note("opened", name)
        try:
            yield from read(name) if self.length is None else range(self.length)
        finally:
            self.note("closed", name)

    def note(self, event, name):
        with self.path.open("a") as file:
            print(event, name, os.getpid(), file=file)

    def take(self):
        events = [line.split() for line in self.path.read_text().splitlines()]
        self.path.unlink()
        return [[rest for event, *rest in events if event == e] for e in ("opened", "closed")]


@pytest.mark.parametrize("kind", SOURCES)
def test_each_item_comes_once_in_a_seeded_order_that_differs_by_epoch(kind):
    loader = streaming(kind)
    peeked, first, second = loader.peek(), list(loader), list(loader)
    assert sorted(items(first)) == sorted(items(second)) == ITEMS
    assert items(first) != items(second)
    assert len({noise for _, noise in pairs(first + second)}) == 2 * len(ITEMS)
    assert_same([peeked, *streaming(kind)], [first[0], *first])
    assert items(streaming(kind, seed=2)) != items(first)
    assert pairs(streaming(kind, batch_size=17)) == pairs(first)


def test_without_a_buffer_the_order_is_the_sources_and_files_take_turns():
    assert items(streaming("function", buffer=0)) == ITEMS
    stream = stoker.Stream(["0.txt", "3.txt", "4.txt"], read=read)
    expected = [0, 300, 400, 1, 401, 2, 402, 403, 404]
    assert list(stoker.DataLoader(stream, None)) == list(stream) == expected


def test_shuffle_gives_a_stream_the_default_buffer_and_leaves_its_own():
    assert_same(list(streaming(buffer=0, shuffle=True)), list(streaming(buffer=1000)))
    assert_same(list(streaming(shuffle=True)), list(streaming()))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("files", {"num_workers": 1, "persistent_workers": True}),
        ("files", {"num_workers": 3}),
        ("function", {"num_workers": 2}),
        ("list", {"num_workers": 1, "transform": None, "collate_fn": tuple}),
    ],
)
def test_batches_do_not_depend_on_the_workers(kind, options):
    same = {name: options[name] for name in options.keys() & {"transform", "collate_fn"}}
    ours, alone = streaming(kind, **options), streaming(kind, **same)
    assert_same([list(ours), list(ours)], [list(alone), list(alone)])


def test_each_file_is_read_once_and_the_readers_share_them(tmp_path):
    log = Log(tmp_path)
    loader = stoker.DataLoader(stoker.Stream(FILES, read=log), 6, shuffle=True, num_workers=2)
    assert sorted(torch.cat(list(loader)).tolist()) == ITEMS
    opened, _ = log.take()
    assert sorted(name for name, _ in opened) == sorted(FILES)
    readers = Counter(int(process) for _, process in opened)
    assert list(readers.values()) == [10, 10]
    assert os.getpid() not in readers


def test_a_generator_is_run_once_while_workers_share_its_transform():
    runs = []

    def source():
        runs.append(os.getpid())
        yield from range(8)

    stream = stoker.Stream(source, transform=lambda _: os.getpid())
    workers = set(torch.cat(list(stoker.DataLoader(stream, 2, num_workers=2))).tolist())
    assert (runs, len(workers - {os.getpid()})) == ([os.getpid()], 2)


def test_draws_while_reading_are_seeded_for_each_file_and_spare_the_loops_generators():
    def epoch(batch_size, **options):
        stream = stoker.Stream(FILES, read=lambda _: (random.random() for _ in range(11)))
        batches = stoker.DataLoader(stream, batch_size, seed=1, **options)
        return torch.cat(list(batches)).tolist()

    before = random.getstate()
    assert epoch(3) == epoch(200) == epoch(7, num_workers=2)
    assert len(set(epoch(3))) == 220
    assert random.getstate() == before


def test_the_transform_is_recorded(train_transform):
    stream = stoker.Stream([picture(300, 320, n) for n in range(6)], transform=train_transform)
    loader = stoker.DataLoader(stream, 3, seed=1, num_workers=1)
    assert_same(list(loader), list(stoker.DataLoader(stream, 3, seed=1)))
    assert counters_of(loader).recorded["ToTensor+Normalize"] == 6


@pytest.mark.parametrize("kind", ["files", "function"])
@pytest.mark.parametrize(
    "options", [{}, {"buffer": 0}, {"drop_last": True}, {"shard": (1, 3), "batch_size": 3}]
)
def test_it_resumes_from_every_step(kind, options):
    assert_resumes(lambda: streaming(kind, **{"batch_size": 12} | options))


def test_it_resumes_with_other_workers_and_a_batch_transform():
    def make(**options):
        return streaming(batch_transform=lambda batch: [*batch, torch.rand(1)], **options)

    assert_resumes(lambda: make(num_workers=2), make, later_epochs=0, steps=range(11))
    assert_resumes(make, lambda: make(num_workers=2), later_epochs=0, steps=[4])


def test_resuming_reads_no_finished_file_and_transforms_no_delivered_item(tmp_path):
    log, transformed = Log(tmp_path), []

    def make():
        stream = stoker.Stream(FILES, read=log, transform=lambda n: transformed.append(n) or n)
        return stoker.DataLoader(stream, 6, shuffle=True, seed=1)

    state = state_after(make(), 7)
    log.take()
    left = torch.cat(list(loaded(make(), state))).tolist()
    reread = {name for name, _ in log.take()[0] if read(name)}
    assert reread == {FILES[item // 100] for item in left}
    assert len(reread) < 12
    assert sorted(transformed) == ITEMS


def test_a_state_from_other_files_or_with_a_wrong_cursor_is_refused():
    state = state_after(streaming(), 1)
    for other in (stoker.Stream(FILES[1:], read=read), stoker.Stream(FILES[::-1], read=read)):
        with pytest.raises(ValueError, match="another dataset"):
            stoker.DataLoader(other).load_state_dict(state)
    with pytest.raises(ValueError, match=r"damaged.*'cursor'"):
        list(loaded(streaming(), state | {"cursor": [1, 2]}))


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_ranks_get_each_sample_once_in_equally_many_batches(kind, ranks):
    shares = [list(streaming(kind, 3, shard=(rank, ranks))) for rank in range(ranks)]
    assert len(set(map(len, shares))) == 1
    assert sorted(pairs(itertools.chain(*shares))) == sorted(pairs(streaming(kind)))


def test_a_tail_too_short_for_all_ranks_is_dropped_and_reported():
    for rank in range(3):
        loader = streaming("list", 1, shard=(rank, 3))
        with pytest.warns(StokerWarning, match=naming("1 item", "dropped")):
            assert len(list(loader)) == len(loader) == 21


def test_a_job_saved_on_two_ranks_resumes_on_three():
    seen = [b for rank in range(2) for b in itertools.islice(streaming(shard=(rank, 2)), 2)]
    state = state_after(streaming(shard=(0, 2)), 2)
    seen += [b for rank in range(3) for b in loaded(streaming(shard=(rank, 3)), state)]
    assert sorted(pairs(seen)) == sorted(pairs(streaming()))


def test_only_a_source_or_subclass_with_a_length_gives_the_loader_one():
    assert [len(streaming("list", drop_last=drop)) for drop in (False, True)] == [11, 10]
    with pytest.raises(TypeError, match="len"):
        len(streaming("files"))

    class Counted(stoker.Stream):
        def __len__(self):
            return len(ITEMS)

    loader = stoker.DataLoader(Counted(FILES, read=read), 6, shard=(0, 2))
    assert len(loader) == len(list(loader)) == 6


@pytest.mark.parametrize("workers", [0, 2])
def test_files_are_closed_on_break(tmp_path, workers, monkeypatch):
    monkeypatch.setattr("stoker.runtime.workers.pool._GRACE_SECONDS", 60)
    log, others = Log(tmp_path, 10**9), set(multiprocessing.active_children())
    loader = stoker.DataLoader(stoker.Stream(FILES, read=log), 20, True, num_workers=workers)
    for _ in loader:
        break
    opened, closed = log.take()
    assert (len(opened), sorted(closed)) == (16, sorted(opened))
    assert set(multiprocessing.active_children()) <= others


def test_a_file_object_from_read_is_closed(tmp_path):
    (tmp_path / "a.txt").write_text("line\n" * 100)
    files = []
    stream = stoker.Stream(tmp_path.glob("*"), read=lambda p: files.append(p.open()) or files[-1])
    assert stoker.DataLoader(stream, 2).peek() == ["line\n"] * 2
    assert [file.closed for file in files] == [True]


@pytest.mark.parametrize("workers", [0, 3])
def test_memory_stays_flat_on_a_stream_ten_times_as_long(workers):
    def peaks(length):
        """Of the items read but not delivered, in any process, and of this process's objects."""
        made = multiprocessing.RawArray("q", 17)

        def rows(file):
            for _ in range(length // (1 + file % 3)):
                made[file] += 1
                yield [random.random() for _ in range(20)]

        stream = stoker.Stream(range(17), read=rows, shuffle_buffer=64)
        loader = stoker.DataLoader(stream, 20, seed=1, num_workers=workers)
        seen = [(sum(made) - 20 * n, sys.getallocatedblocks()) for n, _ in enumerate(loader)]
        ahead, blocks = zip(*seen, strict=True)
        return max(ahead), max(blocks) - blocks[0]

    (_, usual), (ahead, tenfold) = peaks(60), peaks(600)
    # The long stream is 6,500 items, or 140,000 blocks.
    assert ahead < 700
    assert tenfold < usual + 10_000


def test_a_subclass_with_its_own_iter_is_not_bypassed():
    class Doubled(stoker.Stream):
        def __iter__(self):
            return (2 * item for item in super().__iter__())

    assert list(stoker.DataLoader(Doubled([1, 2, 3]), None)) == [2, 4, 6]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_a_file_names_it_and_comes_at_its_batch(workers):
    def failing(name):
        yield from read(name)
        if name == "0.txt" and is_broken:
            raise OSError("gone")

    is_broken, others = True, set(multiprocessing.active_children())
    stream = stoker.Stream(["0.txt", "2.txt"], read=failing)
    loader = stoker.DataLoader(stream, 2, num_workers=workers)
    batches = iter(loader)
    assert [next(batches).tolist() for _ in range(3)] == [[0, 200], [1, 201], [2, 202]]
    with pytest.raises(OSError, match=naming("item 3", "0.txt", "gone")):
        next(batches)
    assert set(multiprocessing.active_children()) <= others
    is_broken = False
    resumed = loaded(stoker.DataLoader(stream, 4), loader.state_dict())
    assert [batch.tolist() for batch in resumed] == [[203, 204, 205, 206]]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_the_transform_names_the_item_and_the_pass_goes_on(workers):
    stream = stoker.Stream(["2.txt"], read=read, transform=lambda n: n + 0 // (n - 203))
    loader = stoker.DataLoader(stream, 2, num_workers=workers)
    batches = iter(loader)
    next(batches)
    with pytest.raises(ZeroDivisionError, match=r"sample 3 of 2\.txt"):
        next(batches)
    assert next(batches).tolist() == [204, 205]
    assert_same(list(loaded(stoker.DataLoader(stream, 2), loader.state_dict())), list(batches))


def test_an_item_that_cannot_reach_a_worker_is_an_error_and_no_hang():
    others = set(multiprocessing.active_children())
    stream = stoker.Stream([1, threading.Lock()], transform=str)
    batches = iter(stoker.DataLoader(stream, 1, num_workers=1))
    assert next(batches) == ["1"]
    with pytest.raises(TypeError, match=naming("send", "item 1")):
        next(batches)
    assert set(multiprocessing.active_children()) <= others


def test_frames_travel_without_the_rest_of_their_video():
    def sizes(frame):
        return v2.functional.hflip(frame), frame.untyped_storage().nbytes()

    video = torch.arange(4 * 3 * 200 * 200).to(torch.uint8).view(4, 3, 200, 200)
    for stream in (
        stoker.Stream(video, transform=sizes),
        stoker.Stream(["video"], read=lambda _: video, transform=sizes),
    ):
        ((frames, bytes_held),) = stoker.DataLoader(stream, 4, num_workers=1)
        assert torch.equal(frames, video.flip(-1))
        assert bytes_held.tolist() == [video[0].nbytes] * 4


@pytest.mark.parametrize("kind", ["files", "function"])
def test_torchs_own_workers_get_each_item_once(kind):
    loader = data.DataLoader(streaming(kind).dataset, 6, num_workers=2, persistent_workers=True)
    first, second = items(loader), items(loader)
    assert sorted(first) == sorted(second) == ITEMS
    assert first != second


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"source": generate()}, TypeError, "only once"),
        ({"source": "*.txt", "read": open}, TypeError, "one path"),
        ({"source": {"a", "b"}}, TypeError, "sorted"),
        ({"source": 5}, TypeError, "source.*generator function"),
        ({"source": generate, "read": open}, TypeError, "list of files"),
        ({"source": [], "read": open}, ValueError, "empty"),
        ({"source": FILES, "read": "r"}, TypeError, "read.*function"),
        ({"source": ITEMS, "transform": [str]}, TypeError, "transform.*function"),
        ({"source": ITEMS, "shuffle_buffer": True}, TypeError, "shuffle_buffer"),
        ({"source": ITEMS, "shuffle_buffer": -1}, ValueError, "shuffle_buffer"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        stoker.Stream(**arguments)
