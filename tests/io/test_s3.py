"""Against a real S3 server. It starts once, and is restarted once."""

import os
import pickle
import threading

import pytest
from torchvision import transforms

from stoker import DataLoader, Images
from stoker.cache import policy
from tests.internals import counters_of, forget_outages
from tests.servers import LOOPBACK, WEED, Seaweed
from tests.support import assert_native, assert_obeys_rule, assert_same
from tests.tars import photo, write_shards

s3fs = pytest.importorskip("s3fs")
pytestmark = pytest.mark.skipif(
    not WEED, reason="seaweedfs is not installed: `weed` is neither on PATH nor in build/seaweedfs"
)


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.start()
        try:
            server.client = server.bucket("bucket")
            assert server.addresses() == {LOOPBACK}
            yield server
        finally:
            server.kill()
            forget_outages()


@pytest.fixture(scope="module")
def mirror(seaweed, tmp_path_factory):
    """A folder with what the bucket has."""
    folder = tmp_path_factory.mktemp("mirror")
    write_shards(folder, shards=3, each=60)
    names = [f"{('cat', 'big dog')[n % 2]}/{n}+é.jpg" for n in range(36)]
    for n, name in enumerate(names):
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "photos" / name).write_bytes(photo(n))
    rows = (f"old/photos/{name.removesuffix('.jpg')},{n % 3}\n" for n, name in enumerate(names))
    (folder / "labels.csv").write_text("image,label\n" + "".join(rows))
    files = [path for path in folder.rglob("*") if path.is_file()]
    seaweed.client.pipe({f"bucket/{path.relative_to(folder)}": path.read_bytes() for path in files})
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The URLs that loaders ask for."""
    urls, cat_file = [], s3fs.S3FileSystem._cat_file

    async def noted(system, path, **options):
        urls.append(f"s3://{path}")
        return await cat_file(system, path, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", noted)
    return urls


@pytest.mark.parametrize(
    ("open_dataset", "name"),
    [
        (Images.from_folder, "photos"),
        (Images.from_table, "labels.csv"),
        (Images.from_tar, "*0.tar"),
    ],
)
def test_batches_are_those_of_the_local_files(mirror, train_transform, open_dataset, name):
    ours, local = (
        DataLoader(
            open_dataset(f"{root}/{name}", transform=train_transform), 8, shuffle=True, seed=0
        )
        for root in ("s3://bucket", mirror)
    )
    assert ours.dataset.classes == local.dataset.classes
    assert_same(list(ours), list(local))
    assert counters_of(ours).core == len(local.dataset)


def test_a_disk_cache_fetches_only_what_has_changed(
    seaweed, mirror, train_transform, tmp_path, reads
):
    def loader():
        dataset = Images.from_folder("s3://bucket/photos", transform=train_transform)
        return DataLoader(dataset, 8, shuffle=True, cache=False, cache_dir=tmp_path)

    list(loader())
    later = loader()
    later.explain()
    reads.clear()
    list(later)
    assert reads == []
    key = "bucket/photos/cat/2+é.jpg"
    seaweed.client.pipe(key, photo(77))
    try:
        list(later)
        assert reads == [f"s3://{key}"]
        assert_native(later)
    finally:
        seaweed.client.pipe(key, photo(2))


def test_workers_connect_for_themselves(mirror):
    steps = transforms.Compose([transforms.RandomCrop(32), transforms.ToTensor()])
    dataset = Images.from_tar("s3://bucket/shard-00.tar", transform=steps, target_transform=str)
    # As a spawned worker gets it.
    dataset = pickle.loads(pickle.dumps(dataset))
    assert assert_obeys_rule(DataLoader(dataset, 6, sampler=range(12), num_workers=1)).core == 12


def test_missing_objects_and_buckets_are_named(mirror):
    for url in ("s3://bucket/shard-09.tar", "s3://no-such-bucket/a.tar"):
        with pytest.raises(FileNotFoundError, match=url):
            Images.from_tar(url)


def test_an_epoch_outlasts_a_restart_of_the_server(
    seaweed, mirror, train_transform, reads, monkeypatch
):
    monkeypatch.setattr(policy, "_LARGEST_GROUP", 24)
    options = {"shuffle": True, "seed": 0, "cache": False}
    ours, local = (
        DataLoader(Images.from_tar(f"{root}/*.tar", transform=train_transform), 12, **options)
        for root in ("s3://bucket", mirror)
    )
    ours.explain()
    reads.clear()
    batches = iter(ours)
    got = [next(batches)]
    seaweed.kill()
    read_before = len(reads)
    restart = threading.Timer(1, seaweed.start)
    restart.start()
    try:
        got += batches
    finally:
        restart.join()
    assert len(reads) > read_before
    assert_same(got, list(local))
    assert counters_of(ours).python == 0
