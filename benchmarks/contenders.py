"""From a contender's name to its loader. FFCV is not here: it has its own interpreter."""

from benchmarks import dali, gather, mlx, ours, pipeline_feeds, shard_feeds, stock
from benchmarks.feed import Entry, Feed
from benchmarks.pipelines import PIPELINES
from benchmarks.workloads import WORKLOADS

_BUILDERS = {
    "stock": stock.build,
    "torchvision v2": stock.build_v2,
    "DALI": dali.build,
    "mlx-data": mlx.build,
    "gather": gather.build,
    "stoker": ours.build,
    "shards": shard_feeds.build,
}


def build(entry: Entry) -> Feed:
    if entry.workload in PIPELINES:
        return pipeline_feeds.build(entry)
    spec = WORKLOADS[entry.workload]
    family = entry.name.partition(",")[0]
    return _BUILDERS[family](entry, spec.dataset(entry.folder), spec.batch_size)
