import gc
import threading
import weakref
from concurrent.futures import CancelledError
from contextlib import closing
from unittest import mock

import pytest

from stoker.system import exiting
from stoker.system.thread_pool import TaskGroup, ThreadPool, sleep

TIMEOUT = 60


class Data:
    pass


def was_cancelled(future, timeout=TIMEOUT):
    return isinstance(future.exception(timeout), CancelledError)


def start_blocking_call(submit):
    """Returns the future of a call that is running, and a function that lets it end."""
    started, released = threading.Event(), threading.Event()
    future = submit(lambda: started.set() or released.wait(TIMEOUT))
    assert started.wait(TIMEOUT)
    return future, released.set


@pytest.mark.parametrize("wrap", [lambda pool: pool, TaskGroup], ids=["pool", "group"])
def test_a_failed_call_frees_its_data_without_a_collection(wrap):
    def fail(data):
        raise ValueError("unreadable")

    pool, data = ThreadPool(1), Data()
    submit, alive = wrap(pool).submit, weakref.ref(data)
    gc.disable()
    try:
        assert isinstance(submit(fail, data).exception(), ValueError)
        del data
        # Its one thread has let go of the first call when it gets to the second.
        assert submit(int).result() == 0
        assert alive() is None
    finally:
        gc.enable()
        pool.close()


def test_as_many_calls_run_at_once_as_its_size_and_no_more():
    together = threading.Barrier(3)

    def meet():
        together.wait(TIMEOUT)
        return threading.get_ident()

    with closing(ThreadPool(3)) as pool:
        futures = [pool.submit(meet) for _ in range(12)]
        assert len({future.result(TIMEOUT) for future in futures}) == 3


def test_closing_cancels_what_has_not_begun_and_lets_the_rest_finish():
    pool = ThreadPool(1)
    running, release = start_blocking_call(pool.submit)
    waiting = pool.submit(int)
    pool.close()
    release()
    assert running.result(TIMEOUT) is True
    assert was_cancelled(waiting)
    assert was_cancelled(pool.submit(int))


def test_dropping_a_pool_ends_its_threads():
    thread = ThreadPool(1).submit(threading.current_thread).result(TIMEOUT)
    thread.join(TIMEOUT)
    assert not thread.is_alive()


def test_only_a_pool_that_only_waits_takes_work_during_the_exit(monkeypatch):
    monkeypatch.setattr(exiting, "has_begun", lambda: True)
    assert was_cancelled(ThreadPool(1).submit(int))
    assert ThreadPool(1, only_waits=True).submit(int).result(TIMEOUT) == 0


def test_cancelling_a_group_fails_its_futures_at_once_and_spares_other_groups():
    with closing(ThreadPool(1)) as pool:
        group, other, calls = TaskGroup(pool), TaskGroup(pool), []
        running, release = start_blocking_call(group.submit)
        waiting, others = group.submit(calls.append, "own"), other.submit(calls.append, "other")
        group.cancel()
        assert was_cancelled(running, timeout=0)
        assert was_cancelled(waiting, timeout=0)
        release()
        assert was_cancelled(group.submit(calls.append, "late"))
        others.result(TIMEOUT)
        assert calls == ["other"]


def test_cancelling_a_group_wakes_its_sleeping_call_and_no_later_one():
    with closing(ThreadPool(1)) as pool:
        group, started = TaskGroup(pool), threading.Event()
        group.submit(lambda: started.set() or sleep(10 * TIMEOUT))
        assert started.wait(TIMEOUT)
        group.cancel()
        assert pool.submit(sleep, 0).result(TIMEOUT) is None


def test_ctrl_c_while_a_thread_starts_costs_later_calls_no_thread():
    with closing(ThreadPool(2)) as pool:
        interrupted, later, both = TaskGroup(pool), TaskGroup(pool), threading.Barrier(2)
        with (
            mock.patch.object(threading.Thread, "start", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            interrupted.submit(both.abort)
        interrupted.cancel()
        futures = [later.submit(both.wait, TIMEOUT) for _ in range(2)]
        assert {future.result(TIMEOUT) for future in futures} == {0, 1}
