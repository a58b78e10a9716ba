"""The tests' only way into a loader's private state."""


def counters_of(loader):
    """Who has made the loader's samples so far."""
    return loader._engine.tally


def reset_counters(loader):
    loader._engine.tally = type(counters_of(loader))()


def cache_of(loader):
    return loader._engine.caching


def persistent_workers_of(loader):
    return loader._engine._crew


def device_stream_of(loader):
    return loader._engine.device.lane(loader._plan())


def is_held_on_device(loader):
    return loader._engine.device._residence.held is not None
