"""What `Images.from_tar` finds."""

import io
import json
import tarfile
import tracemalloc

import pytest
import torch
from PIL import Image

import stoker
from stoker import Images
from stoker.errors import StokerWarning
from tests.internals import pixels_of
from tests.messages import naming
from tests.support import assert_same, picture, settle
from tests.tars import link, photo, write_shards, write_tar


def members_of(dataset):
    return list(pixels_of(dataset).entries)


def labelled(extension, labels):
    pairs = ({f"{n}.jpg": photo(n), f"{n}{extension}": text} for n, text in enumerate(labels))
    return {name: contents for pair in pairs for name, contents in pair.items()}


def test_reads_what_the_webdataset_package_writes_and_reads(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(f"{tmp_path}/train-%03d.tar", maxcount=4, verbose=0) as writer:
        for n in range(10):
            fields = {"jpg": photo(n)} if n % 2 else {"png": picture(20, 30, seed=n)}
            key = f"v1.2/{'long' * 40}/{n}"
            writer.write({"__key__": key, "cls": n % 4, "json": {"n": n}, "txt": "a cat", **fields})
    pattern = f"{tmp_path}/train-{{000..002}}.tar"
    ours = Images.from_tar(pattern, transform=lambda image: image)
    theirs = list(webdataset.WebDataset(pattern, shardshuffle=False).decode("pil"))
    assert len(ours) == len(theirs) == 10
    for (image, target), sample in zip(ours, theirs, strict=True):
        assert_same((image, target), (sample.get("jpg") or sample["png"], sample["cls"]))
    assert ours.where(n=[3, 6]).targets.tolist() == [3, 2]


def test_a_tar_of_class_folders_gives_what_the_folder_gives(photo_root, tmp_path):
    with tarfile.open(tmp_path / "photos.tar", "w") as file:
        file.add(photo_root, "./.data/v1.0")
    packed, loose = Images.from_tar(tmp_path / "photos.tar"), Images.from_folder(photo_root)
    assert packed.classes == loose.classes == ["cat", "dog"]
    assert_same(list(packed), list(loose))
    assert [path.name for path in tmp_path.iterdir()] == ["photos.tar"]
    assert "labels: folders" in repr(packed)


def test_members_are_grouped_by_key_in_any_order_and_under_dotted_folders(tar):
    dataset = tar(
        {
            "v1.1/a.cls": "2",
            "v1.0/b.JPG": photo(0),
            "v1.0/a.input.jpg": photo(1),
            "v1.0/a.output.cls": "1",
            "v1.1/a.jpg": photo(2),
            "v1.0/b.npy": b"other fields are passed over",
            "v1.0/b.cls": "0\n",
        }
    )
    assert dataset.targets.tolist() == [0, 1, 2]
    assert [pixels_of(dataset).read(n) for n in range(3)] == [photo(0), photo(1), photo(2)]


def test_dots_in_file_names_do_not_merge_samples(tar):
    images = {"cat.1.jpg": photo(0), "cat.2.jpg": photo(1), "cat.2.png": photo(2)}
    assert members_of(tar(images)) == list(images)
    del images["cat.2.png"]
    assert tar(images | {"cat.2.cls": "7", "cat.1.cls": "5"}).targets.tolist() == [5, 7]
    with pytest.raises(ValueError, match=naming(1, 2, "no label", "a.tar:cat.2.jpg")):
        tar(images | {"cat.1.cls": "5"})


def test_a_sample_with_several_images_gives_its_photo(tar):
    members = {"0.seg.png": photo(1), "0.png": photo(2), "0.jpg": photo(0), "0.cls": "4"}
    members |= {"1.right.jpg": photo(3), "1.left.jpg": photo(4), "1.cls": "5"}
    with pytest.warns(StokerWarning, match="3 further image"):
        assert members_of(tar(members)) == ["0.jpg", "1.left.jpg"]


@pytest.mark.parametrize(
    ("extension", "labels", "targets", "classes"),
    [
        (".cls", ["16", "-1"], [16, -1], None),
        (".cls", ["dog", "cat"], [1, 0], ["cat", "dog"]),
        (".txt", ["\ufeff3\r\n", "007"], [3, 7], None),
        (".txt", ["0.5", "2"], [0.5, 2.0], None),
        (".txt", ["a dog", "2019"], [1, 0], ["2019", "a dog"]),
        (".json", ["3", "1"], [3, 1], None),
        (".json", ['{"id": 9, "label": 2}', '{"label": 0}'], [2, 0], None),
        (".json", ['{"class": "b"}', '{"class": "a"}'], [1, 0], ["a", "b"]),
        (".json", ['{"labels": ["b", "a"]}', '{"labels": []}'], [[1, 1], [0, 0]], ["a", "b"]),
        (".json", ["[0.5, 1]", "[2, 3]"], [[0.5, 1], [2, 3]], None),
    ],
)
def test_labels_of_each_kind_give_their_targets_and_classes(
    tar, extension, labels, targets, classes
):
    dataset = tar(labelled(extension, labels))
    assert (dataset.targets.tolist(), dataset.classes) == (targets, classes)
    assert f"labels: {extension} members" in repr(dataset)


def test_without_labels_samples_are_images(tar):
    dataset = tar(labelled(".json", ['{"width": 3}'] * 2) | {"0.txt": "a remark"})
    assert dataset.targets is None
    assert isinstance(dataset[1], torch.Tensor)


def test_classes_keeps_the_ids_of_another_dataset(tar):
    classes = ["cat", "dog", "7"]
    assert tar({"val/dog/1.jpg": photo(0)}, classes=classes).targets.tolist() == [1]
    assert tar(labelled(".txt", ["7"]), classes=classes).targets.tolist() == [2]
    assert tar(labelled(".cls", ["1"]), classes=classes).classes == classes
    for members in (labelled(".cls", "03"), labelled(".txt", ["cat", "fox"])):
        with pytest.raises(ValueError, match=naming("a.tar:1.jpg", "not in classes=")):
            tar(members, classes=classes)


def test_labels_of_mixed_kinds_name_both_members(tar):
    with pytest.raises(ValueError, match=naming("1.jpg", "'x'", "0.jpg", "'1'")):
        tar(labelled(".json", ["1", '"x"']))


def test_split_folders_become_a_column(tar):
    names = ["c/train/10/a.jpg", "c/train/9/a.jpg", "c/test/10/deeper/a.jpg"]
    dataset = tar(dict.fromkeys(names, photo(0)))
    assert dataset.classes == ["9", "10"]
    assert dataset.where(split="train").targets.tolist() == [1, 0]


def test_an_image_beside_the_class_folders_is_an_error(tar):
    with pytest.raises(ValueError, match=naming("a.tar:b.jpg", "no class")):
        tar({"cat/a.jpg": photo(0), "b.jpg": photo(1)})


def test_junk_is_ignored_and_the_rest_is_counted(tar):
    members = [
        ("cat/a.jpg", photo(0)),
        ("dog/a.jpg", photo(1)),
        ("dog/same.jpg", link(tarfile.LNKTYPE, "dog/a.jpg")),
        ("__MACOSX/cat/._a.jpg", b""),
        (".ipynb_checkpoints/a.jpg", b""),
        ("cat/lost.jpg", link(tarfile.SYMTYPE, "/nowhere.jpg")),
        ("cat/b.raw", b""),
        ("dog/a.json", "{"),
        ("cat/a.jpg", photo(2)),
    ]
    with pytest.warns(StokerWarning, match=naming("4 member")) as caught:
        dataset = tar(members)
    for kind in ("1 broken link", "1 .raw", "1 replaced", "1 unreadable .json"):
        assert kind in str(caught[0].message)
    assert [pixels_of(dataset).read(n) for n in range(3)] == [photo(1), photo(1), photo(2)]
    assert dataset.targets.tolist() == [1, 1, 0]


def test_a_name_is_never_used_as_a_path(tar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.jpg").write_bytes(photo(1))
    names = [f"{tmp_path}/real.jpg", "real.jpg", f"../{tmp_path.name}/new.jpg", "\x1b[2J.jpg"]
    dataset = tar({n: photo(0) for n in names} | {n[:-3] + "cls": "0" for n in names})
    expected = Images([tmp_path / "real.jpg"])[0]
    assert not any(torch.equal(image, expected) for image, _ in dataset)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tar", "real.jpg"]
    with pytest.raises(TypeError):
        open(pixels_of(dataset).path(0))  # noqa: SIM115


def test_shards_are_named_by_pattern_folder_url_or_list(tmp_path, monkeypatch):
    pattern = write_shards(tmp_path, shards=11, each=1)
    monkeypatch.chdir(tmp_path)
    everything = [f"{n:04}.jpg" for n in range(11)]
    for named in (
        pattern,
        "shard-*.tar",
        tmp_path,
        f"file://{pattern}",
        sorted(tmp_path.iterdir()),
    ):
        assert members_of(Images.from_tar(named)) == everything
    dataset = Images.from_tar(["shard-0{2..1}.tar", "shard-{0,1}0.tar"])
    assert members_of(dataset) == [everything[n] for n in (2, 1, 0, 10)]
    monkeypatch.chdir("/")
    assert Image.open(io.BytesIO(pixels_of(dataset).read(0))).size == (56, 42)
    assert pixels_of(dataset).name(0) == f"{tmp_path}/shard-02.tar:0002.jpg"


@pytest.mark.parametrize(
    ("named", "error", "message"),
    [
        ("shard-{00..01}.tar", FileNotFoundError, "no such shard.*shard-01.tar"),
        ("other-*.tar", FileNotFoundError, "no tars.*other-"),
        ("text.tar", FileNotFoundError, naming("no images", "text.tar", "1 member")),
        ("{0..99999999999}.tar", ValueError, naming(1_000_000)),
        ("{0..1000}-{0..1000}.tar", ValueError, naming(1_000_000)),
        ("odd{.tar", FileNotFoundError, r"no such shard.*odd\{.tar"),
        ("/dev/null", ValueError, "/dev/null.*regular"),
        ([], ValueError, "shards.*empty"),
        ({"a.tar"}, TypeError, "fixed order"),
    ],
)
def test_a_mistake_in_naming_shards_is_explained(tmp_path, monkeypatch, named, error, message):
    write_shards(tmp_path, shards=1, each=1)
    write_tar(tmp_path / "text.tar", {"a.txt": "a"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        Images.from_tar(named)


def test_where_split_and_stats_work_on_members_as_on_files(tmp_path):
    dataset = Images.from_tar(write_shards(tmp_path))
    assert members_of(dataset.where(shard="shard-01.tar")) == members_of(dataset)[8:16]
    parts = stoker.split(dataset, [0.67, 0.33], groups="shard")
    assert list(map(len, parts)) == [16, 8]
    for n in range(24):
        (tmp_path / f"{n}.jpg").write_bytes(photo(n))
    loose = Images([tmp_path / f"{n}.jpg" for n in range(24)], dataset.targets)
    assert stoker.stats(dataset) == stoker.stats(loose)
    assert_same(list(parts[1]), [loose[int(name[:4])] for name in members_of(parts[1])])


def test_memory_holds_no_object_for_a_member(tmp_path):
    count = 2000
    members = {f"{n:06}.jpg": b"x" for n in range(count)}
    members |= {f"{n:06}.json": json.dumps({"label": n % 9}) for n in range(count)}
    path = write_tar(tmp_path / "many.tar", members, format=tarfile.USTAR_FORMAT)
    settle()
    Images.from_tar(path)
    tracemalloc.start()
    dataset = Images.from_tar(path)
    snapshot = tracemalloc.take_snapshot().statistics("filename")
    tracemalloc.stop()
    assert len(dataset) == count
    assert sum(line.size for line in snapshot) < 100 * count
    assert sum(line.count for line in snapshot) < count / 4
