"""A contender's side of the conversation with process.py."""

import multiprocessing
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

from benchmarks.feed import Entry, Feed


def serve(
    pipe: Connection,
    build: Callable[[Entry], Feed],
    convert: Callable[[Entry], None] | None = None,
) -> None:
    # Workers would otherwise be started as this process was, which is not what users get.
    multiprocessing.set_start_method("fork", force=True)
    warnings.simplefilter("ignore")
    entry = pipe.recv()
    if convert:
        convert(entry)
    pipe.send(None)
    started = time.perf_counter()
    feed = build(entry)
    _warm_up(feed, lambda: pipe.send(time.perf_counter() - started))
    pipe.send(None)
    # The answer comes once the memory has been measured.
    pipe.recv()
    feed.check()
    pipe.send(None)
    while seconds := _next_window(pipe):
        pipe.send((_speed(feed, seconds), feed.remark()))


def _next_window(pipe: Connection) -> float:
    try:
        return pipe.recv()
    except EOFError:
        return 0


def _warm_up(feed: Feed, on_first_batch: Callable[[], None]) -> None:
    for number, batch in enumerate(feed.warm_up()):
        if number == 0:
            on_first_batch()
        if feed.has_float_images and not _is_float_images(batch):
            raise TypeError(f"a batch must be float32 NCHW, but is {batch.dtype} {batch.shape}")
    feed.rest()


def _is_float_images(batch: torch.Tensor) -> bool:
    return batch.dtype == torch.float32 and batch.ndim == 4 and batch.shape[1] in (1, 3)


def _speed(feed: Feed, shortest: float) -> float:
    images, seconds = 0, 0.0
    while seconds < shortest:
        started = time.perf_counter()
        # Like a training loop, it holds each batch until it has the next.
        images += sum(len(batch) for batch in feed.epoch())
        seconds += time.perf_counter() - started
        feed.rest()
    return images / seconds
