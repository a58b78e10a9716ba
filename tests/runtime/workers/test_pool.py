import gc
import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import stoker
from tests import support
from tests.runtime.calling import Calling
from tests.support import Noisy, assert_obeys_rule, assert_same


def big(index):
    return torch.full((3, 100, 100), float(index))


@pytest.fixture(autouse=True)
def workers_alive():
    """Lists the processes that this test has started. None may outlive it."""

    def alive():
        return [process for process in multiprocessing.active_children() if process not in others]

    gc.collect()
    others = multiprocessing.active_children()
    yield alive
    gc.collect()
    assert alive() == []


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_every_start_method_gives_the_same_bytes(photos, context):
    photos.transform.transforms.insert(1, v2.RandAugment())
    photos.transform.transforms.append(transforms.Lambda(torch.randn_like))
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    loader = stoker.DataLoader(photos, 8, shuffle=True, **options)
    assert [assert_obeys_rule(loader).core for _ in range(2)] == [20, 20]


def test_the_native_path_starts_no_workers(photos, workers_alive):
    batches = iter(stoker.DataLoader(photos, 4, num_workers=2))
    next(batches)
    assert not workers_alive()


def test_unknown_code_runs_on_the_calling_thread_and_not_ahead(photos):
    calls = []
    photos.transform.transforms.append(lambda x: calls.append(threading.current_thread()) or x)
    for step, _ in enumerate(stoker.DataLoader(photos, 4), 1):
        assert calls == [threading.current_thread()] * 4 * step


def test_persistent_workers_persist_through_breaks_and_epochs(workers_alive):
    dataset = Calling(lambda index: (os.getpid(), big(index) + torch.rand(())), 40)
    loader = stoker.DataLoader(dataset, 2, True, num_workers=2, persistent_workers=True, seed=1)
    plain = stoker.DataLoader(dataset, 2, True, seed=1)
    pids = set()
    for steps in (20, 1, 3, 20):
        for _, ours, expected in zip(range(steps), loader, plain, strict=False):
            pids.update(ours[0].tolist())
            assert torch.equal(ours[1], expected[1])
    assert pids == {worker.pid for worker in workers_alive()}
    assert len(pids) == 2


@pytest.mark.parametrize("persistent", [False, True])
def test_two_passes_of_one_loader_can_interleave(persistent):
    loader = stoker.DataLoader(
        Noisy(), 2, True, num_workers=2, persistent_workers=persistent, seed=1
    )
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    plain = stoker.DataLoader(Noisy(), 2, True, seed=1)
    assert_same([list(first), list(second)], [list(plain), list(plain)])


def test_worker_init_fn_sees_the_users_dataset_and_cannot_change_the_seeds():
    def prepare(worker):
        dataset = data.get_worker_info().dataset
        assert type(dataset) is Calling
        dataset.function = lambda index: (worker, np.random.rand())
        np.random.seed(0)

    loader = stoker.DataLoader(Calling(None, 4), 2, num_workers=2, worker_init_fn=prepare, seed=1)
    plain = stoker.DataLoader(Calling(lambda index: (index // 2, np.random.rand()), 4), 2, seed=1)
    with pytest.warns(stoker.StokerWarning, match="constant"):
        assert_same(list(loader), list(plain))


def test_every_kind_of_field_crosses_over():
    def sample(index):
        image = big(index)
        return {
            "image": tv_tensors.Image(image),
            "view": image.permute(2, 0, 1)[::2],
            "boxes": tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(4, 5)),
            "small": [torch.tensor(True), torch.ones(2, dtype=torch.bfloat16), torch.empty(0, 4)],
            "other": (np.arange(3), "text", None, support.picture(4, 4)),
        }

    loader = stoker.DataLoader(Calling(sample), 3, num_workers=1, collate_fn=list)
    assert_obeys_rule(loader)
    assert loader.peek()[0]["boxes"].canvas_size == (4, 5)


def test_a_sample_that_cannot_be_pickled_names_its_field():
    dataset = Calling(lambda index: {"image": big(index), "extra": {"lock": threading.Lock()}})
    with pytest.raises(TypeError, match=r"batch\['extra'\]\['lock'\]\[0\], a lock"):
        list(stoker.DataLoader(dataset, 2, num_workers=1))


def test_workers_stop_at_once_on_an_error_even_if_the_traceback_is_kept(workers_alive):
    dataset = Calling(lambda index: 1 // index if index < 2 else time.sleep(1000))
    with pytest.raises(ZeroDivisionError) as kept:
        list(stoker.DataLoader(dataset, 2, num_workers=2, persistent_workers=True))
    assert not workers_alive()
    assert kept.tb is not None


def test_workers_of_a_pass_in_a_reference_cycle_exit_by_themselves(workers_alive):
    batches = iter(stoker.DataLoader(Noisy(100), num_workers=2))
    next(batches)
    workers, cycle = workers_alive(), [batches]
    cycle.append(cycle)
    del batches, cycle
    gc.collect()
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_timeout_is_reported_and_the_stuck_worker_ended(workers_alive):
    loader = stoker.DataLoader(Calling(lambda index: time.sleep(1000)), num_workers=1, timeout=0.2)
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(loader))
    assert not workers_alive()


@pytest.mark.needs("signals")
def test_a_killed_worker_is_an_error_and_takes_the_others_along(workers_alive):
    dataset = Calling(lambda index: os.kill(os.getpid(), signal.SIGKILL) if index == 5 else index)
    with pytest.raises(RuntimeError, match=r"killed|exited unexpectedly"):
        list(stoker.DataLoader(dataset, num_workers=2))
    assert not workers_alive()


@pytest.mark.needs("signals", "fork")
def test_a_persistent_worker_that_was_killed_between_passes_is_replaced(workers_alive):
    loader = stoker.DataLoader(Calling(int, 4), 2, num_workers=2, persistent_workers=True)
    first, victim = list(loader), workers_alive()[0].pid
    # torch's signal handler reports the death wherever the main thread is.
    with pytest.raises(RuntimeError, match="killed"):
        _ = os.kill(victim, signal.SIGKILL), time.sleep(60)
    assert_same(list(loader), first)


def test_shared_memory_is_recycled():
    addresses = {
        batch.data_ptr() for batch in stoker.DataLoader(Calling(big, 200), 2, num_workers=1)
    }
    assert len(addresses) <= 6


@pytest.mark.needs("fork")
def test_a_forked_process_keeps_its_batch_when_the_parent_drops_it():
    batches = iter(stoker.DataLoader(Calling(big, 100), 2, num_workers=1))
    held = [next(batches)]
    dropped = multiprocessing.Event()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(dropped.wait() and held[0].numpy().max()))
    )
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 49
    dropped.set()
    child.join()
    assert child.exitcode == 1


@pytest.mark.needs("resource")
def test_keeping_every_batch_needs_few_descriptors():
    script = """
        import resource, torch, stoker
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        class Big(torch.utils.data.Dataset):
            __len__ = lambda self: 1500
            __getitem__ = lambda self, i: (torch.full((20_000,), i, dtype=torch.int32), i)
        kept = list(stoker.DataLoader(Big(), num_workers=2))
        print(all((x == i).all() and y == i for i, (x, y) in enumerate(kept)), len(kept))
    """
    assert support.run_script(script).split() == ["True", "1500"]


@pytest.mark.needs("fork", "forkserver")
def test_workers_of_a_fork_server_end_when_the_program_dies():
    script = """
        import os, stoker
        options = {"multiprocessing_context": "forkserver", "persistent_workers": True}
        loader = stoker.DataLoader([1, 2], num_workers=1, collate_fn=list, **options)
        print(list(loader), len(multiprocessing.active_children()), flush=True)
        os._exit(0)
    """
    # This returns only once no process is left to hold the program's output open.
    assert support.run_script(script).strip() == "[[1], [2]] 1"


def test_a_loader_that_outlives_the_modules_exits_quietly():
    script = """
        import os, stoker
        from stoker.runtime.workers import pool
        os.kept = pool, stoker.DataLoader([1, 2], num_workers=1, persistent_workers=True)
        print(len(list(os.kept[1])))
    """
    assert support.run_script(script).strip() == "2"
