"""Fits the tests to systems other than Linux, and to Pythons whose workers are not forked."""

import multiprocessing
import os
from collections import ChainMap
from multiprocessing import reduction
from types import FunctionType
from typing import ClassVar

import cloudpickle
import pytest

from tests.platforms.needs import require


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*facilities): see tests/platforms/needs.py")
    if "STOKER_TEST_LIKE" in os.environ:
        # Such workers, like spawned ones, get everything by pickle, but need not import torch.
        multiprocessing.set_start_method("forkserver", force=True)
    if "STOKER_TEST_WITHOUT_FORKS" in os.environ:
        os.fork = lambda: pytest.skip("ThreadSanitizer cannot follow a fork")
    usual = multiprocessing.get_start_method(True) or multiprocessing.get_all_start_methods()[0]
    if usual != "fork":
        reduction.dump = _dump
    if usual == "forkserver":
        multiprocessing.set_forkserver_preload(["stoker.loader", "torch._dynamo", "pytest"])


def pytest_runtest_setup(item):
    require(*_needs_of(item))


@pytest.fixture(autouse=True)
def _fork_if_needed(request):
    """A test that needs fork gets it even where it is not the default."""
    before = multiprocessing.get_start_method(allow_none=True)
    if "fork" not in _needs_of(request.node):
        yield
        return
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def _needs_of(item):
    """A test also needs any start method that is among its parameters."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    methods = [value for value in values if type(value) is str and value in ("fork", "forkserver")]
    return [*methods, *(facility for mark in item.iter_markers("needs") for facility in mark.args)]


class _Pickler(cloudpickle.Pickler):
    """Sends the tests' lambdas and local classes by value. stoker's own get no such help."""

    dispatch_table: ClassVar = ChainMap(
        reduction.ForkingPickler._extra_reducers, cloudpickle.Pickler.dispatch_table
    )

    def reducer_override(self, item):
        is_code = isinstance(item, FunctionType | type)
        if is_code and str(item.__module__).startswith("stoker"):
            return NotImplemented
        return super().reducer_override(item)


class _Environment:
    """A server forks its children with the variables that it started with, unlike spawn."""

    def __reduce__(self):
        return _set_environment, (dict(os.environ),)


def _set_environment(variables):
    os.environ.clear()
    os.environ.update(variables)


def _dump(item, file, protocol=None):
    """multiprocessing calls this twice to start a process, first with a dict of settings."""
    if type(item) is dict:
        item = item | {"environment": _Environment()}
    _Pickler(file, protocol).dump(item)
