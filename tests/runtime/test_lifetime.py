"""However a pass ends, by a break, a fork, an exit or Ctrl-C, nothing leaks and nothing hangs."""

import gc
import multiprocessing
import os
import signal
import subprocess
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from torch.utils import data
from torchvision import transforms

import stoker
from tests import support

PRELUDE = """
    import os, signal, sys, threading, time, psutil, torch, stoker
    from torchvision import datasets, transforms as T
    transform = T.Compose([T.RandomResizedCrop(64), T.ToTensor()])
    photos = datasets.ImageFolder(sys.argv[1], transform)
    photos.samples *= 500
"""


class Opening(data.IterableDataset):
    is_open = False

    def __iter__(self):
        self.is_open = True
        try:
            yield from range(8)
        finally:
            self.is_open = False


@pytest.mark.usefixtures("without_collector")
def test_an_iterable_is_closed_as_soon_as_the_loop_leaves_it():
    dataset = Opening()
    for _ in stoker.DataLoader(dataset, 2):
        assert dataset.is_open
        break
    assert not dataset.is_open


def read_until_cut(file):
    yield from range(4)
    raise OSError("the file is cut short")


@pytest.mark.usefixtures("without_collector")
def test_a_streams_error_that_the_loop_never_reached_keeps_nothing_alive():
    stream = stoker.Stream(["file"], read=read_until_cut)
    assert next(iter(stoker.DataLoader(stream, 2))).tolist() == [0, 1]
    reference = weakref.ref(stream)
    del stream
    assert reference() is None


@pytest.mark.slow
@pytest.mark.usefixtures("without_collector")
def test_a_thousand_breaks_leave_nothing_behind(photos):
    loader, process = stoker.DataLoader(photos, 4, shuffle=True, threads=4), psutil.Process()

    def usage_after(breaks):
        for _ in range(breaks):
            for _ in loader:
                break
        # The kernel goes on counting a joined thread for a moment.
        time.sleep(0.1)
        return process.num_threads(), process.num_fds(), process.memory_info().rss

    gc.collect()
    before, after = usage_after(100), usage_after(1000)
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2] - before[2] < 20e6


@pytest.mark.needs("fork")
@pytest.mark.slow
def test_two_million_paths_cost_little_and_do_not_grow(photo_root):
    script = """
    photos.samples = [(path + "", label) for path, label in photos.samples] * 200
    assert len(photos) == 2_000_000
    memory = lambda: psutil.Process().memory_info().rss
    start, marks = memory(), []
    for step, _ in zip(range(401), stoker.DataLoader(photos, 64, shuffle=True, num_workers=2)):
        if step in (100, 400):
            marks.append(memory())
            assert not psutil.Process().children()
    print((marks[0] - start) // 2**20, (marks[1] - marks[0]) // 2**20)
    """
    cost, growth = map(int, support.run_script(PRELUDE + script, photo_root).split())
    assert cost < 150
    assert growth < 10


@pytest.mark.needs("fork")
def test_forking_while_native_threads_run(photo_root):
    script = """
    loader = stoker.DataLoader(photos, 64, shuffle=True, seed=1, threads=4)
    expected = next(iter(stoker.DataLoader(photos, 64, shuffle=True, seed=1)))[0].numpy()
    batches = iter(loader)
    for _ in range(15):
        next(batches)
        if (child := os.fork()) == 0:
            try:
                next(batches)
            except RuntimeError as error:
                assert "forked" in str(error)
            del batches
            loader.set_epoch(0)
            os._exit(0 if (next(iter(loader))[0].numpy() == expected).all() else 1)
        assert os.waitpid(child, 0)[1] == 0
    print(sum(1 for _ in batches))
    """
    assert int(support.run_script(PRELUDE + script, photo_root)) == 157 - 15


def test_workers_that_a_thread_pool_started_end_cleanly():
    loader = stoker.DataLoader(support.Noisy(8), 2, num_workers=1)
    others = set(multiprocessing.active_children())

    def workers_of_a_pass():
        batches = iter(loader)
        next(batches)
        workers = set(multiprocessing.active_children()) - others
        list(batches)
        return workers

    with ThreadPoolExecutor(1) as pool:
        assert [worker.exitcode for worker in pool.submit(workers_of_a_pass).result()] == [0]


@pytest.mark.needs("fork")
def test_planning_leaves_torch_usable_in_a_forked_process(photo_root):
    script = """
    transform.transforms[0].size = (300, 300)
    next(iter(stoker.DataLoader(photos, 8)))
    if (child := os.fork()) == 0:
        images, _ = next(iter(stoker.DataLoader(photos, 8)))
        os._exit(0 if images.sum() > 0 else 1)
    print(os.waitpid(child, 0)[1])
    """
    assert support.run_script(PRELUDE + script, photo_root, timeout=60).strip() == "0"


@pytest.mark.needs("fork")
@pytest.mark.parametrize("options", ["", "num_workers=2, collate_fn=list, persistent_workers=True"])
def test_exit_in_the_middle_of_a_pass(photo_root, options):
    script = f"""
    def consume():
        while True:
            for _ in stoker.DataLoader(photos, 256):
                started.set()
    started = threading.Event()
    batches = iter(stoker.DataLoader(photos, 64, {options}))
    next(batches)
    threading.Thread(target=consume, daemon=True).start()
    started.wait()
    print("leaving")
    """
    assert support.run_script(PRELUDE + script, photo_root).strip() == "leaving"


def test_a_thread_that_outlives_the_main_one_and_an_exit_handler_get_their_batches(tmp_path):
    (tmp_path / "class").mkdir()
    support.picture(30, 40).save(tmp_path / "class" / "decoded by Pillow.bmp")
    before_stokers_own = """
    import atexit
    atexit.register(lambda: count("handler"))"""
    script = """
    from tests.internals import counters_of
    def count(name):
        loader = stoker.DataLoader(photos, 8, sampler=range(20), cache=False)
        print(name, sum(len(labels) for _, labels in loader), counters_of(loader).pillow)
    def train():
        threading.main_thread().join()
        count("thread")
    threading.Thread(target=train).start()
    """
    printed = support.run_script(before_stokers_own + PRELUDE + script, tmp_path)
    assert printed == "thread 20 20\nhandler 20 0\n"


@pytest.mark.needs("signals")
@pytest.mark.parametrize("options", ["", "num_workers=2, collate_fn=list"])
def test_ctrl_c_interrupts_a_batch_that_takes_minutes(photo_root, options):
    script = f"""
    slow = T.Resize((4000, 4000), T.InterpolationMode.LANCZOS)
    photos.transform = T.Compose([slow, T.Resize((8, 8)), T.ToTensor()])
    photos.samples *= 5
    loader = stoker.DataLoader(photos, 25_000, threads=1, {options})
    loader.explain()
    threading.Timer(1, lambda: print("busy", flush=True)).start()
    try:
        next(iter(loader))
    except KeyboardInterrupt:
        print("interrupted", len(psutil.Process().children()))
    """
    command = [*support.python_command(PRELUDE + script), photo_root]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            assert run.stdout.readline() == "busy\n"
            os.killpg(run.pid, signal.SIGINT)
            assert run.communicate(timeout=30)[0] == "interrupted 0\n"
        finally:
            run.kill()


@pytest.mark.needs("fork")
@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_is_not_lost_while_workers_start(photo_root, presses):
    script = f"""
    def stuck():
        signal.raise_signal(signal.SIGINT)
        time.sleep(1000)
        yield

    class Dataset:
        __getitem__ = staticmethod(abs)

    # Python ignores what a fork's hook raises.
    first = [signal.SIGINT]
    os.register_at_fork(after_in_parent=lambda: first and signal.raise_signal(first.pop()))
    sampler = stuck() if {presses} == 2 else range(20)
    try:
        list(stoker.DataLoader(Dataset(), sampler=sampler, num_workers=2))
    except KeyboardInterrupt:
        print("interrupted", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert support.run_script(PRELUDE + script, photo_root, timeout=60) == "interrupted True\n"


def test_timeout_holds_on_the_native_path():
    slow = transforms.Resize((2000, 2000), transforms.InterpolationMode.LANCZOS)
    dataset = support.cifar(transforms.Compose([slow, transforms.Resize(2), transforms.ToTensor()]))
    loader = stoker.DataLoader(
        dataset, 200, sampler=[0] * 200, num_workers=1, timeout=0.01, threads=1
    )
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(loader))
