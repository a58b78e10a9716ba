"""Requests in the background can be cancelled, and hold up neither a fork nor the exit."""

import asyncio
import time

import pytest

from stoker.io import concurrency
from tests.io.helpers import asyn, is_idle, wait_until
from tests.support import run_script


def test_cancelled_reads_do_not_start_in_the_places_of_those_cancelled_before():
    requests, begun = concurrency.RequestGroup(), []

    async def read(item):
        begun.append(item)
        await asyncio.sleep(60)

    items = range(concurrency.MAX_ASYNC_REQUESTS * 3 // 4)
    for _ in range(8):
        future = requests.for_each_async(asyn.get_loop(), read, items)
        # The loop gets to run between one cancellation and the next.
        future.add_done_callback(lambda _: time.sleep(0.05))
    wait_until(lambda: len(begun) == concurrency.MAX_ASYNC_REQUESTS)
    requests.cancel()
    wait_until(is_idle)
    assert len(begun) == concurrency.MAX_ASYNC_REQUESTS


@pytest.mark.needs("fork")
def test_a_hanging_request_holds_up_neither_a_fork_nor_an_exit_handler_nor_the_exit():
    script = """
        import atexit, os, threading
        atexit.register(lambda: print(*concurrency.map_concurrently(abs, [-1, -2])))
        from stoker.io import concurrency
        from stoker.system import exiting

        exiting._MAX_WAIT_SECONDS = 1000
        concurrency.RequestGroup().submit(threading.Event().wait)
        list(concurrency.map_concurrently(abs, range(9)))
        if (child := os.fork()) == 0:
            os._exit(sum(concurrency.map_concurrently(abs, [-3, -4])))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_script(script, timeout=120) == "7\n1 2\n"
