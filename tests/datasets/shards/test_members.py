"""Which members of a tar make a sample, and where its label comes from."""

import json
import pickle
import random

import numpy as np
import pytest
import torch

from stoker import DataLoader, Images
from stoker.errors import StokerWarning
from tests.internals import pixels_of
from tests.messages import naming
from tests.support import assert_native, settle
from tests.tars import npy, photo, tar_bytes, write_tar

CAPTIONS = ["A dog runs on the beach.", "two cats in a box", "A red bus at a stop."]


@pytest.fixture
def flat_tars(tmp_path):
    def write(stems):
        paths = [tmp_path / f"{stem}.tar" for stem in stems.split()]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
        return [write_tar(path, {f"{path.stem}_{n}.JPEG": b"" for n in "12"}) for path in paths]

    return write


def labelled(ending, labels, folders=("",)):
    stems = [f"{folders[n % len(folders)]}{n}" for n in range(len(labels))]
    images = {f"{stem}.jpg": b"" for stem in stems}
    return images | {stem + ending: label for stem, label in zip(stems, labels, strict=True)}


@pytest.mark.parametrize(
    "stems",
    [
        "n01440764 n01443537",
        "cat dog",
        "bus car train",
        "class_0 class_1",
        "001.ak47 002.bat",
        "ox yak",
        "car cat",
        "狗 猫",
    ],
)
def test_one_tar_a_class_gives_those_classes(flat_tars, stems):
    shards, names = flat_tars(stems), stems.split()
    dataset = Images.from_tar(shards[::-1])
    assert (dataset.classes, dataset.targets.tolist()[-4:]) == (names, [1, 1, 0, 0])
    assert Images.from_tar(shards[0], classes=names[::-1]).targets.tolist() == [len(names) - 1] * 2
    assert Images.from_tar(shards, classes=[]).targets is None
    with pytest.raises(ValueError, match="not in classes="):
        Images.from_tar(shards, classes=names[:1])


@pytest.mark.parametrize(
    "stems",
    [
        "00000 00001",
        "0 1 2",
        "a b",
        "cat",
        "laion-000 laion-001 coco-000",
        "train val test",
        "train-0 train-1 val-0",
        "coco_train coco_val",
        "images_001 images_002",
        "part_one part_two",
        "coco-aa coco-ab",
        "xaa xab xba",
        "images unlabeled",
        "3fa9c1d2 b07e44aa",
    ],
)
def test_the_names_of_shards_are_no_classes(flat_tars, stems):
    assert Images.from_tar(flat_tars(stems)).targets is None


@pytest.mark.parametrize(
    ("stems", "classes"),
    [("1 0", range(2)), ("dog-0 cat-00", ["cat", "dog"]), ("dog/0 cat/0", ["cat", "dog"])],
)
def test_classes_can_name_numbered_tars(flat_tars, stems, classes):
    assert Images.from_tar(flat_tars(stems), classes=classes).targets.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("stems", ["cat1 dog1 dog2", "scraped train", "other test train"])
def test_tars_with_unclear_names_need_a_decision(flat_tars, stems):
    shards = flat_tars(stems)
    with pytest.raises(ValueError, match=naming("tars", "names", "classes=[]")):
        Images.from_tar(shards)
    assert Images.from_tar(shards, classes=stems.split()).targets.tolist()[:4] == [0, 0, 1, 1]
    assert Images.from_tar(shards, classes=[]).targets is None


@pytest.mark.parametrize(("stems", "classes"), [("shard-0 shard-1", None), ("0 1", ["0", "1"])])
def test_a_shard_may_keep_its_images_in_a_folder_of_its_name(tmp_path, stems, classes):
    shards = [write_tar(tmp_path / f"{s}.tar", {f"{s}/a.jpg": b""}) for s in stems.split()]
    assert Images.from_tar(shards).classes == classes


def test_tars_that_are_classes_may_hold_folders(tmp_path):
    cat = write_tar(tmp_path / "cat.tar", {"cat/1.jpg": b""})
    dog = write_tar(tmp_path / "dog.tar", {"1.jpg": b""})
    assert Images.from_tar([cat, dog]).classes == ["cat", "dog"]
    write_tar(dog, {"day/1.jpg": b"", "night/1.jpg": b""})
    assert Images.from_tar([cat, dog], classes=["dog", "cat"]).targets.tolist() == [1, 0, 0]


def test_a_tar_of_tars_is_read_in_place(tmp_path, train_transform):
    inner = {
        f"train/n0{k}.tar": tar_bytes({f"n0{k}_{n}.JPEG": photo(2 * k + n) for n in range(2)})
        for k in (1, 0)
    }
    shard = write_tar(tmp_path / "imagenet.tar", inner)
    settle()
    for _ in ("scanned", "indexed"):
        dataset = Images.from_tar(shard, transform=train_transform)
        assert (dataset.classes, dataset.targets.tolist()) == (["n00", "n01"], [1, 1, 0, 0])
        assert [pixels_of(dataset).read(n) for n in range(4)] == list(map(photo, (2, 3, 0, 1)))
    assert_native(DataLoader(dataset, 2))


def test_a_cut_inside_an_inner_tar_names_it(tar):
    with pytest.raises(ValueError, match=r"a\.tar:cat\.tar is damaged"):
        tar({"cat.tar": tar_bytes({"1.jpg": photo(0)})[:700]})


@pytest.mark.parametrize(
    ("ending", "write"),
    [
        *((ending, npy) for ending in (".npy", ".cls.npy", ".label.npy", ".y.npy", ".cls")),
        (".npy", lambda label: npy(np.array([label], np.uint8))),
        (".npz", lambda label: npy(label, np.savez)),
        (".label.npz", lambda label: npy([0.5, 1], np.savez_compressed, label=label)),
        *((ending, str) for ending in (".id", ".index", ".label", ".class", ".label.txt")),
        (".cls", lambda label: str(torch.tensor(label))),
    ],
)
def test_class_ids_keep_their_values(tar, ending, write):
    assert tar(labelled(ending, list(map(write, [7, 2, 7])))).targets.tolist() == [7, 2, 7]


@pytest.mark.parametrize(
    ("labels", "targets"),
    [([0.5, 2.0], [0.5, 2.0]), ([[0, 1], [1, 0]], [[0, 1], [1, 0]]), ([b"dog", b"cat"], [1, 0])],
)
def test_arrays_hold_other_kinds_of_label(tar, labels, targets):
    assert tar(labelled(".npy", list(map(npy, labels)))).targets.tolist() == targets


def test_an_array_label_comes_before_a_caption_and_goes_by_the_whole_name(tar):
    members = {
        f"cat.{n}{ending}": own
        for n in (0, 1)
        for ending, own in [(".jpg", b""), (".txt", CAPTIONS[n]), (".label.npy", npy(5 - n))]
    }
    assert tar(members).targets.tolist() == [5, 4]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a member was unpickled",)


@pytest.mark.parametrize(
    ("ending", "contents", "cause"),
    [
        (".cls", b"\5", "not a line"),
        (".txt", b"\5\0", "not a line"),
        (".bin", b"\5", "not a line"),
        (".cls", b"\n", "not a line"),
        (".cls", (200).to_bytes(8, "little"), "not a line"),
        (".label", pickle.dumps(Trap(), 0), "not a line"),
        (".pth", pickle.dumps(Trap()), "pickle"),
        (".label.pyd", pickle.dumps(Trap()), "pickle"),
        (".npy", npy(np.array([Trap()])), "pickle"),
        (".label.npy", npy(np.eye(3)), r"shape \(3, 3\)"),
        (".npy", npy(np.zeros(768)), "longer than"),
        (".npz", npy(1, np.savez, other=2), "not one"),
    ],
)
def test_labels_that_cannot_be_read_are_refused_with_a_way_on(tar, ending, contents, cause):
    members = labelled(ending, [contents] * 2)
    with pytest.raises(ValueError, match=rf"{ending} .*a\.tar:0\.jpg .*{cause}.*=\[\]"):
        tar(members)
    assert tar(members, classes=[]).targets is None
    in_folders = labelled(ending, [contents] * 2, ["dog/", "cat/"])
    assert tar(in_folders, classes=["cat", "dog"]).targets.tolist() == [1, 0]


def test_array_labels_for_a_few_images_are_not_dropped(tar):
    with pytest.raises(ValueError, match=naming(2, 3, "no label", ".npy")):
        tar(labelled(".npy", [npy(1)]) | {"1.jpg": b"", "2.jpg": b""})


@pytest.mark.parametrize("stems", ["john.smith john.doe jane.doe", "cat.0 cat.1 cat.2"])
@pytest.mark.parametrize("ending", [".npy", ".breed.npy", ".fine.cls"])
def test_images_with_dots_in_their_names_get_their_own_labels(tar, stems, ending):
    members = {f"{stem}.jpg": b"" for stem in stems.split()}
    members |= {stem + ending: npy(n) for stem, n in zip(stems.split(), [3, 1, 3], strict=True)}
    assert tar(members).targets.tolist() == [3, 1, 3]


def test_one_of_two_arrays_is_not_taken_for_the_label(tar):
    with pytest.raises(ValueError, match="one of several"):
        tar(labelled(".age.npy", [npy(30)] * 2) | labelled(".sex.npy", [npy(1)] * 2))


def test_other_arrays_beside_the_images_are_no_labels(tar):
    assert tar(labelled(".depth.npy", [npy(np.eye(3))] * 2)).targets is None
    embedded = labelled(".npy", [npy(np.zeros(768))] * 2, ["dog/", "cat/"])
    assert tar(embedded).targets.tolist() == [1, 0]


def test_numbers_that_never_repeat_need_a_decision(tar):
    members = labelled(".id", "402")
    with pytest.raises(ValueError, match=r"another number.*classes=range\(5\).*classes=\[\]"):
        tar(members)
    assert tar(members, classes=range(5)).targets.tolist() == [4, 0, 2]
    assert tar(members, classes=[]).targets is None
    assert tar(labelled(".id", "402", ["dog/", "cat/"])).targets.tolist() == [1, 0, 1]


def test_numbers_that_disagree_with_the_folders_need_a_decision(tar):
    members = labelled(".id", "442", ["dog/", "cat/"])
    with pytest.raises(ValueError, match=naming("folders", ".id", "classes=range(5)")):
        tar(members)
    assert tar(members, classes=range(5)).targets.tolist() == [4, 4, 2]
    assert tar(members, classes=["cat", "dog"]).targets.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("ending", "write", "texts"),
    [
        (".txt", str, CAPTIONS),
        (".json", json.dumps, CAPTIONS),
        (".json", lambda text: json.dumps({"caption": text, "width": 3}), ["cat", "dog", "cat"]),
        (".json", lambda text: json.dumps({"captions": text}), [CAPTIONS, CAPTIONS[1:]]),
    ],
)
def test_captions_are_text_targets(tar, ending, write, texts):
    dataset = tar(labelled(ending, list(map(write, texts))))
    assert (dataset.targets, dataset.classes) == (texts, None)


@pytest.mark.parametrize(
    "texts", [["bird of prey", "bed of roses", "tin of beans"] * 2, [f"shoe{n}" for n in range(60)]]
)
def test_texts_that_may_be_class_names_need_a_decision(tar, texts):
    members = labelled(".txt", texts)
    with pytest.raises(ValueError, match=naming("caption", "class", "classes=[]")):
        tar(members)
    assert tar(members, classes=[]).targets == texts
    assert tar(members, classes=list(dict.fromkeys(texts))).targets.tolist()[:3] == [0, 1, 2]


def test_boxes_in_a_text_are_not_class_names(tar):
    boxes = ["0 0.5 0.5 0.2 0.1\n1 0.1 0.1 0.1 0.1", ""]
    with pytest.raises(ValueError, match=r"several values.*classes=\[\]"):
        tar(labelled(".txt", boxes))
    assert tar(labelled(".txt", boxes), classes=[]).targets == boxes


@pytest.mark.parametrize("key", ["{}", "scan_{}", "v1.0/cat.{}", "x{}_jpg.rf.0af3"])
@pytest.mark.parametrize(
    "endings",
    [
        ".jpg .mask.png .seg.png .depth.png",
        ".input.png .output.png",
        ".rgb.png .depth.jpg .albedo.png",
        ".jpg .png",
        ".png .mask.0.png .mask.1.png",
        ".jpg .jpg.mask.png",
    ],
)
def test_images_that_share_a_key_are_one_sample(tar, key, endings):
    first = endings.split()[0]
    names = [key.format(n) + ending for n in range(3) for ending in endings.split()]
    random.Random(0).shuffle(names)
    with pytest.warns(StokerWarning, match=f"{len(names) - 3} further image"):
        dataset = tar(dict.fromkeys(names, b""))
    assert sorted(pixels_of(dataset).entries) == [key.format(n) + first for n in range(3)]


def test_a_mask_whose_photo_is_missing_is_no_sample(tar):
    names = ["0.jpg", "0.mask.png", "1.mask.png", "2.jpg"]
    with pytest.warns(StokerWarning, match="2 further image"):
        assert list(pixels_of(tar(dict.fromkeys(names, b""))).entries) == ["0.jpg", "2.jpg"]


@pytest.mark.parametrize(
    "names",
    [
        "img.jpg img.v1.jpg img.v2.jpg",
        "a.1.jpg a.2.jpg b.1.jpg b.2.jpg",
        "x_jpg.rf.0af3.jpg x_jpg.rf.fade.jpg y_jpg.rf.77c1.jpg",
        "john.smith.jpg john.doe.jpg jane.roe.jpg",
        "face.mask.1.jpg face.mask.2.jpg",
        "0.mask.png 1.mask.png",
        "cat/1.jpg cat/1.png cat/2.jpg dog/1.jpg",
    ],
)
def test_files_with_dots_in_their_names_are_separate_images(tar, names):
    assert list(pixels_of(tar(dict.fromkeys(names.split(), b""))).entries) == names.split()


@pytest.mark.filterwarnings("ignore::stoker.errors.StokerWarning")
@pytest.mark.parametrize("seed", range(5))
def test_random_samples_are_those_of_the_webdataset_package(tmp_path, seed):
    webdataset, draw = pytest.importorskip("webdataset"), random.Random(seed)
    label = draw.choice(["cls", "label.npy", "cls.npy", "index"])
    with webdataset.TarWriter(shard := f"{tmp_path}/a.tar") as writer:
        for n in range(12):
            fields = draw.sample(["mask.png", "depth.png", "png", "heat.png"], draw.randrange(4))
            images = {field: f"{n}{field}".encode() for field in ["jpg", *fields]}
            writer.write({"__key__": f"{n:04}", label: np.int64(draw.randrange(4)), **images})
    theirs = list(webdataset.WebDataset(shard, shardshuffle=False).decode())
    ours = Images.from_tar(shard)
    assert ours.targets.tolist() == [int(sample[label]) for sample in theirs]
    assert [pixels_of(ours).read(n) for n in range(12)] == [sample["jpg"] for sample in theirs]
