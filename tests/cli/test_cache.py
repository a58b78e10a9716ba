from datetime import datetime

import stoker
from tests.commands import as_json
from tests.support import files


def test_json_lists_and_clears(photos, tmp_path):
    list(stoker.DataLoader(photos, 8, cache_dir=tmp_path))
    (path,) = tmp_path.iterdir()
    (cache,) = as_json("cache", tmp_path)["caches"]
    written = datetime.fromisoformat(cache["written"]).timestamp()
    assert abs(written - path.stat().st_mtime) <= 1
    assert cache == {
        "path": str(path),
        "bytes": path.stat().st_size,
        "written": cache["written"],
        "samples": 20,
        "holds": "pixels",
        "source": str(photos.root),
    }
    assert as_json("cache", tmp_path, "--clear") == {"caches": [cache], "cleared": True}
    assert as_json("cache", tmp_path) == {"caches": [], "cleared": False}


def test_the_files_of_recorded_calls_are_listed_and_cleared(photo_root, tmp_path):
    dataset = files(sorted(photo_root.glob("*/*")), lambda image: image.resize((9, 9)).tobytes())
    list(stoker.DataLoader(dataset, 8, threads=1, cache_dir=tmp_path))
    listed = {own["holds"]: own["samples"] for own in as_json("cache", tmp_path)["caches"]}
    assert listed.pop("pixels after recorded calls") is None
    assert list(listed) == ["seek points"]
    as_json("cache", tmp_path, "--clear")
    assert not list(tmp_path.iterdir())
