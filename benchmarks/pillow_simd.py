"""torch's loader and torchvision's v1 transforms, on Pillow-SIMD. Its pixels differ from Pillow's.

This runs with the folder that scripts/pillow-simd.sh makes at the front of Python's path.
"""

import sys
from multiprocessing.connection import Connection

import PIL

from benchmarks import stock
from benchmarks.feed import Entry, Feed
from benchmarks.serve import serve
from benchmarks.workloads import WORKLOADS


def build(entry: Entry) -> Feed:
    if ".post" not in PIL.__version__:
        raise ImportError(f"{PIL.__file__} is plain Pillow. Run: sh scripts/pillow-simd.sh")
    spec = WORKLOADS[entry.workload]
    return stock.build(entry, spec.dataset(entry.folder), spec.batch_size)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), build)
