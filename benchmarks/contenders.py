"""From a contender's name to its loader. FFCV and Pillow-SIMD have their own interpreters."""

from benchmarks import dali, gather, mlx, ours, pipeline_feeds, shard_feeds, stock, turbo
from benchmarks.feed import Entry, Feed
from benchmarks.pipelines import PIPELINES
from benchmarks.workloads import WORKLOADS

_BUILDERS = {
    "stock": stock.build,
    "torchvision v2": stock.build_v2,
    "torchcodec": stock.build_torchcodec,
    "TurboLoader": turbo.build,
    "DALI": dali.build,
    "mlx-data": mlx.build,
    "gather": gather.build,
    "stoker": ours.build,
    "shards": shard_feeds.build,
}


def convert(entry: Entry) -> None:
    """Writes the copy of the dataset that the contender reads, if it needs one."""
    if entry.name.startswith("TurboLoader"):
        turbo.convert(entry)


def build(entry: Entry) -> Feed:
    if entry.workload in PIPELINES:
        return pipeline_feeds.build(entry)
    spec = WORKLOADS[entry.workload]
    family = entry.name.partition(",")[0]
    return _BUILDERS[family](entry, spec.dataset(entry.folder), spec.batch_size)
