"""The decoders in a loader: the cache, workers, late imports, replacements and other versions."""

import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torchvision.io
from PIL import Image

import stoker
from stoker.frontend.recording.calls import CALLS
from stoker.runtime.selfcheck.recorded import check_calls
from tests.frontend.decoders.libraries import (
    DECODERS,
    compare,
    cv2,
    describe,
    imdecode,
    imread,
    torchcodec,
)
from tests.frontend.decoders.samples import save, tiff
from tests.frontend.pillow.recording import recording
from tests.internals import forget_checked_calls
from tests.messages import assert_names
from tests.support import assert_obeys_rule, run_script

READS = [
    *(partial(imread, flags=flags) for flags in (1, -1, 256)),
    partial(imdecode, flags=0),
    partial(torchvision.io.decode_image, apply_exif_orientation=True),
    torchcodec.decode_image,
]

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding and encoding")


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    kinds = [("jpg", "RGB"), ("jpg", "L"), *(("png", own) for own in ("P", "RGBA", "L", "I;16"))]
    paths = [save(folder / f"{n}.{ending}", mode, n) for n, (ending, mode) in enumerate(kinds)]
    return [*paths, save(folder / "turned.jpg", exif=b"Exif\0\0" + tiff(6))]


class Reading(torch.utils.data.Dataset):
    def __init__(self, paths, *reads):
        self.paths, self.reads = paths, reads

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        pictures = [read(self.paths[index]) for read in self.reads]
        described = repr(describe(pictures))
        for picture in pictures:
            picture[...] = 0  # This must not reach the cache.
        return described


@pytest.mark.parametrize(("workers", "place"), [(0, "memory"), (2, "memory"), (0, "disk")])
def test_the_cache_serves_each_mode_of_a_file(paths, tmp_path, workers, place):
    cache = {"cache_dir": tmp_path} if place == "disk" else {}
    loader = stoker.DataLoader(Reading(paths, *READS), 2, num_workers=workers, **cache)
    *_, counters = (assert_obeys_rule(loader) for _ in range(3))
    assert counters.recorded["cv2.imread"] == 3 * len(paths)
    assert counters.recorded.pop("read_file") == len(paths)
    assert (counters.cache_hits, counters.cache_misses) == (sum(counters.recorded.values()), 0)
    for names in (
        ("OpenCV", "imread"),
        ("torchvision", "decode_image"),
        ("torchcodec", "decode_png"),
    ):
        assert_names(loader.explain(), *names)


def test_a_file_that_changes_is_decoded_again(tmp_path):
    loader = stoker.DataLoader(Reading([path := tmp_path / "a.jpg"], READS[0]))
    for seed, hits in ((0, 0), (0, 1), (1, 0)):
        save(path, seed=seed)
        assert assert_obeys_rule(loader).cache_hits == hits


def test_what_pillow_made_of_a_damaged_file_is_not_served(tmp_path):
    contents = save(path := tmp_path / "a.jpg").read_bytes()
    path.write_bytes(contents[:-99] + contents[-2:])
    loader = stoker.DataLoader(Reading([path], lambda path: np.array(Image.open(path)), READS[0]))
    *_, counters = (assert_obeys_rule(loader) for _ in range(3))
    assert counters.cache_hits == 1
    assert "cv2.imread" not in counters.recorded


def test_a_picture_that_is_encoded_at_random_is_not_stored():
    def compress(seed):
        pixels = np.random.randint(256, size=(200, 200, 3), dtype=np.uint8)
        return cv2.imdecode(cv2.imencode(".jpg", pixels)[1], cv2.IMREAD_UNCHANGED)[:2]

    loader = stoker.DataLoader(Reading(range(4), compress))
    assert assert_obeys_rule(loader).recorded == {"cv2.imdecode": 4}
    assert_names(str(loader.explain()), "no pixels are stored")


def test_opencvs_functions_stay_themselves(paths):
    kept, name = cv2.imread, str(paths[0])

    def looks():
        return cv2.imread is kept, repr(kept), hash(kept), kept.__doc__, pickle.dumps(kept)

    before, expected = looks(), describe(kept(name))
    with recording() as counters, ThreadPoolExecutor(1) as pool:
        assert looks() == before
        assert describe(pool.submit(kept, name).result()) == expected
        assert not counters.recorded
        assert describe(kept(name)) == describe(next(map(kept, [name]))) == expected
        recorded = counters.recorded
    assert describe(kept(name)) == expected
    assert recorded == {"cv2.imread": 2}


def test_a_diverted_call_leaks_no_reference(paths):
    name, missing = str(paths[0]), [0]
    with recording():
        before = sys.getrefcount(name), sys.getrefcount(missing), sys.getrefcount(cv2.imread)
        for _ in range(5):
            cv2.imread(name), cv2.imread(name, flags=17)
            with pytest.raises(cv2.error):
                cv2.imread(filename=missing)
        after = sys.getrefcount(name), sys.getrefcount(missing), sys.getrefcount(cv2.imread)
    assert after == before


def test_a_replacement_runs_and_what_it_calls_is_served(paths, monkeypatch):
    own = cv2.imread
    monkeypatch.setattr(cv2, "imread", lambda *arguments: 255 - own(*arguments))
    monkeypatch.setattr(cv2, "imdecode", lambda *arguments: np.zeros(3))
    loader = stoker.DataLoader(Reading(paths, READS[0], READS[3]), 2)
    assert assert_obeys_rule(loader).recorded == {"cv2.imread": len(paths)}


def test_compiled_code_gets_the_librarys_own_decoder(paths):
    def read(name):
        return torch.from_numpy(cv2.imread(name)) + 1

    compiled = torch.compile(read, backend="eager")
    with recording() as counters, warnings.catch_warnings(action="ignore"):
        actual = compiled(str(paths[0]))
    assert torch.equal(actual, read(str(paths[0])))
    assert not counters.recorded


@pytest.mark.parametrize("fault", ["never reached", "wrong"])
def test_each_trial_notices_a_rule_that_fails_it(monkeypatch, fault):
    def spoil(rule):
        def spoiled(recorder, function, arguments, keywords):
            if fault == "never reached":
                return NotImplemented
            result = rule(recorder, function, arguments, keywords)
            return result if result is NotImplemented else result ^ 1

        return spoiled

    assert set(DECODERS) <= check_calls().fused.keys()
    forget_checked_calls(monkeypatch)
    for name in DECODERS:
        monkeypatch.setitem(CALLS, name, replace(CALLS[name], rule=spoil(CALLS[name].rule)))
    checked = check_calls()
    assert checked.fused.keys().isdisjoint(DECODERS)
    assert len(checked.complaints) == 3
    assert_names(" ".join(checked.complaints), cv2.__version__, "imread", "torchcodec")


def test_opencv_is_left_alone_under_limits_of_the_users(monkeypatch, paths):
    forget_checked_calls(monkeypatch)
    monkeypatch.setenv("OPENCV_IO_MAX_IMAGE_PIXELS", "100")
    assert compare([partial(read, paths[0]) for read in READS[3:]]) == [False, True, True]
    assert check_calls().complaints == []


LATE = """
import sys, warnings, torch, stoker
from tests.internals import counters_of

class Late(torch.utils.data.Dataset):
    def __init__(self, path, spoils):
        self.path, self.spoils = path, spoils

    def __len__(self):
        return 6

    def __getitem__(self, index):
        from cv2 import imread
        if self.spoils:
            from stoker.frontend.decoders import opencv
            opencv._REVERSED = opencv._HIGH_BYTES
        return imread(self.path)

if __name__ == "__main__":
    results = []
    for method, spoils in (("fork", False), ("spawn", False), ("fork", True)):
        loader = stoker.DataLoader(
            Late(sys.argv[1], spoils), num_workers=1 + spoils, multiprocessing_context=method
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            results += loader
        ours = [own for own in caught if own.category is stoker.errors.StokerWarning]
        print(counters_of(loader).recorded.get("cv2.imread", 0), len(ours))
    print(sorted({"cv2", "torchcodec", "transformers"} & sys.modules.keys()))
    import cv2
    print(all((batch[0].numpy() == cv2.imread(sys.argv[1])).all() for batch in results))
"""


@pytest.mark.needs("fork")
def test_a_library_that_only_workers_import_is_checked_and_served_there(paths, tmp_path):
    (script := tmp_path / "late.py").write_text(LATE)
    run = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    assert run_script(run, paths[0]).splitlines() == ["5 0", "5 0", "0 1", "[]", "True"]
