"""A job with a cache on disk, which test_survival.py steers line by line."""

import faulthandler
import gc
import json
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import warnings

import torch
from torchvision import transforms as T

import stoker
from tests import support
from tests.internals import counters_of

PHOTOS, CACHE_DIR = sys.argv[1:]


class Job:
    def __init__(self):
        self.size, self.options, self.steps = 40, {}, []
        self.expected = None
        self.new()

    def new(self):
        steps = [T.Resize((self.size, self.size)), T.RandomCrop(36), T.ToTensor(), *self.steps]
        dataset = stoker.Images.from_folder(PHOTOS, transform=T.Compose(steps))
        self.loader = stoker.DataLoader(dataset, 8, True, cache_dir=CACHE_DIR, **self.options)
        self.batches = None

    def no_workers(self):
        self.epoch()
        # This replaces stoker's handler of SIGBUS, as torch does in each worker.
        faulthandler.enable()

    def workers(self):
        # No other kind of worker can start from a script that has no main guard.
        multiprocessing.set_start_method("fork", force=True)
        self.steps, self.options = (
            [T.Lambda(torch.neg)],
            {"num_workers": 2, "persistent_workers": True},
        )

    def budget(self):
        self.options = {"cache": "1GB"}
        self.new()

    def other_size(self):
        self.size, self.expected = self.size + 1, None
        self.new()

    def read_only(self):
        self.new()
        gc.collect()
        subprocess.run(["mount", "-o", "remount,bind,ro", CACHE_DIR], check=True)

    def first_batch(self):
        # One seed and one epoch, so that the slow reference is made once.
        self.loader.seed = 0
        self.loader.set_epoch(0)
        schedule = self.loader.schedule()
        self.expected = self.expected or [support.expected_batch(self.loader, d) for d in schedule]
        self.batches = iter(self.loader)
        support.assert_same(next(self.batches), self.expected[0])

    def the_rest(self):
        support.assert_same(list(self.batches), self.expected[1:])

    def epoch(self):
        self.first_batch()
        self.the_rest()

    def killed(self):
        next(batches := iter(self.loader))
        next(batches)
        os.kill(os.getpid(), signal.SIGKILL)

    def bus_error(self):
        with tempfile.TemporaryFile() as file:
            file.truncate(9000)
            mapped = mmap.mmap(file.fileno(), 9000)
            file.truncate(0)
            return mapped[8000]


job = Job()
for line in sys.stdin:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        getattr(job, line.strip().replace(" ", "_").replace("-", "_"))()
    said = [str(w.message) for w in caught if w.category.__name__ == "StokerWarning"]
    hits = counters_of(job.loader).cache_hits
    print(json.dumps({"hits": hits, "warnings": said, "files": os.listdir(CACHE_DIR)}), flush=True)
