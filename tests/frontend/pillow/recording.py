"""Records a test's own code, as a loader records the samples of a batch."""

from contextlib import contextmanager

from stoker import _core
from stoker.backends.native.tensors import TensorRenderer
from stoker.cache.recorded import RecordedCache
from stoker.cache.stores import RecordedFiles
from stoker.frontend.recording.calls import CALLS
from stoker.frontend.recording.recorder import Recorder
from stoker.runtime.counters import Counters
from stoker.runtime.selfcheck.recorded import check_calls

# The calls whose libraries stoker imports itself.
USUAL_CALLS = {name: call for name, call in CALLS.items() if call.module is None}


def make_recorder():
    checked = check_calls()
    renderer = TensorRenderer(RecordedCache(RecordedFiles()), _core.Recycler())
    return Recorder(checked.calls, checked.fused, renderer)


@contextmanager
def recording():
    """Records the body's calls, without a cache.

    `recorded` and `forced` of the counters are always current, and the rest once the body is done.
    Images that are alive by then get their pixels, which counts as forcing.
    """
    recorder = make_recorder()
    counters = Counters(recorded=recorder.recorded, forced=recorder.forced)
    recorder.begin()
    try:
        yield counters
    finally:
        recorder.end()
        counters.recorded, counters.forced = dict(recorder.recorded), dict(recorder.forced)
        counters.own_decoder = recorder.renderer.own_decoder
