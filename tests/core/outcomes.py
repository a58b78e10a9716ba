"""Comparing a loader with its dataset on files that may not decode."""

import warnings

import stoker
from tests import support


def uncached_loader(*arguments, **options):
    """A cache would have every picture decoded whole, and only once."""
    return stoker.DataLoader(*arguments, cache=False, **options)


def outcome(make):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return make()
    except Exception as error:
        return type(error)


def assert_behaves_as_dataset(loader):
    schedule, batches = list(loader.schedule()), iter(loader)
    for draws in schedule:
        expected = outcome(lambda: support.expected_batch(loader, draws))  # noqa: B023
        support.assert_same(outcome(lambda: next(batches)), expected)
