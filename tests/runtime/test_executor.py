import gc
import weakref

from stoker.system.thread_pool import ThreadPool


class Data:
    pass


def test_a_failed_call_frees_its_data_without_a_collection():
    def fail(data):
        raise ValueError("unreadable")

    executor, data = ThreadPool(1), Data()
    alive = weakref.ref(data)
    gc.disable()
    try:
        assert isinstance(executor.submit(fail, data).exception(), ValueError)
        del data
        # Its one thread has let go of the first call when it gets to the second.
        assert executor.submit(int).result() == 0
        assert alive() is None
    finally:
        gc.enable()
        executor.close()
