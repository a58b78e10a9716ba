"""Waiting for the requests that run in the background."""

import asyncio
import time

import pytest

from tests.internals import (
    is_request_pool_idle,
)

asyn = pytest.importorskip("fsspec.asyn")


def is_idle():
    return is_request_pool_idle() and not asyncio.all_tasks(asyn.get_loop())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
