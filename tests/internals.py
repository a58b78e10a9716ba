"""The tests' only way into a loader's private state."""


def counters_of(loader):
    """Who has made the loader's samples so far."""
    return loader._engine.counters


def reset_counters(loader):
    loader._engine.counters = type(counters_of(loader))()


def cache_of(loader):
    return loader._engine.cache


def persistent_workers_of(loader):
    return loader._engine.persistent_workers


def device_stream_of(loader):
    return loader._engine.device.stream_for(loader._plan())


def is_held_on_device(loader):
    return loader._engine.device.dataset_cache.held is not None


def plan_of(loader):
    return loader._plan()


def next_order_of(loader):
    return next(loader._dry_run().passes()).order
