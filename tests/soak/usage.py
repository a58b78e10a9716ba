"""The memory, threads, descriptors and processes that the soak watches."""

import gc
import time
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    """Of this process and its children together."""

    megabytes: float
    threads: int
    descriptors: int
    processes: int

    @classmethod
    def now(cls):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        # A child counts only for the memory that it does not share.
        memory = family[0].memory_info().rss + sum(p.memory_full_info().uss for p in family[1:])
        threads = sum(process.num_threads() for process in family)
        descriptors = sum(process.num_fds() for process in family)
        return cls(memory / 1e6, threads, descriptors, len(family))

    @classmethod
    def at_rest(cls):
        gc.collect()
        time.sleep(1)
        return cls.now()

    def require_flat_since(self, before, megabytes, slack):
        change = (
            f"{before.megabytes:,.0f} to {self.megabytes:,.0f} MB, {before.threads} to "
            f"{self.threads} threads, {before.descriptors} to {self.descriptors} descriptors"
        )
        assert self.megabytes < before.megabytes + megabytes, change
        assert self.threads <= before.threads + slack, change
        assert self.descriptors <= before.descriptors + slack, change
        assert self.processes <= before.processes, f"{self.processes} processes are left"
        return change
