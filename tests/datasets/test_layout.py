"""Which folders are splits and which are classes, on a disk and in a tar alike."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import Images
from stoker.datasets.layout import find_layout
from stoker.errors import StokerWarning
from tests.commands import put
from tests.internals import pixels_of
from tests.messages import naming
from tests.tars import write_tar


@pytest.fixture(params=["folder", "tar"])
def read(request, tmp_path):
    def read(folders, **options):
        names = [f"{folder}/1.jpg" for folder in folders.split()]
        if request.param == "tar":
            shard = write_tar(tmp_path / "a.tar", dict.fromkeys(names, b""))
            return Images.from_tar(shard, **options)
        for name in names:
            put(tmp_path, name, b"")
        return Images.from_folder(tmp_path, **options)

    return read


def folders_of(dataset):
    return [os.path.dirname(name).rpartition("/")[2] for name in pixels_of(dataset).entries]


def assert_labelled_by_folder(dataset, classes):
    assert dataset.classes == classes
    assert [classes[target] for target in dataset.targets] == folders_of(dataset)


@pytest.mark.parametrize(
    "splits",
    [
        "train test",
        "Train Test val",
        "training_set/training_set test_set/test_set",
        "seg_train/seg_train seg_test/seg_test seg_pred",
        "train2017 val2017 unlabeled2017",
        "asl_train asl_test",
        "train val test_public",
        "TrainImages ValidImages",
        "pets/train pets/valid",
        "train/colour test/colour",
        "train/images test",
        "train",
        "asl_train",
    ],
)
def test_splits_are_a_column_and_the_classes_are_inside_them(read, splits):
    dataset = read(" ".join(f"{s}/{name}" for s in splits.split() for name in ("cat", "train")))
    assert_labelled_by_folder(dataset, ["cat", "train"])
    first = splits.removeprefix("pets/").split()[0].partition("/")[0]
    assert dataset.where(split=first).targets.tolist() == [0, 1]
    assert len(dataset) == 2 * len(splits.split())


@pytest.mark.parametrize(
    "classes",
    ["bus car train", "car train", "bullet_train steam_train", "control test", "invalid valid"],
)
def test_classes_may_have_the_names_of_splits(read, classes):
    assert_labelled_by_folder(read(classes), classes.split())


def test_a_class_called_train_may_hold_folders(read):
    dataset = read("bus/a bus/b car/a car/b train/a train/b")
    assert (dataset.classes, len(dataset)) == (["bus", "car", "train"], 6)


@pytest.mark.parametrize("folders", ["train test", "train/images test/images", "train"])
def test_splits_without_classes_give_no_targets(read, folders):
    dataset = read(folders)
    assert (dataset.targets, dataset.classes, len(dataset.where(split="train"))) == (None, None, 1)


def test_classes_can_say_that_splits_are_the_classes(read):
    assert_labelled_by_folder(read("train test", classes=["train", "test"]), ["train", "test"])


def test_classes_inside_a_lone_split_come_before_the_split(read):
    assert_labelled_by_folder(
        read("train/car train/train", classes=["train", "car"]), ["train", "car"]
    )


@pytest.mark.parametrize("unlabelled", ["test", "test/images", "test/unknown", "test/test"])
def test_an_unlabelled_split_beside_a_labelled_one_needs_a_decision(read, unlabelled):
    folders = f"train/cat train/dog {unlabelled}"
    with pytest.raises(ValueError, match=naming("1.jpg", "no class", "'cat', 'dog'", "classes=[]")):
        read(folders)
    with pytest.warns(StokerWarning, match=naming("1 image", "no class")):
        labelled = read(folders, classes=["dog", "cat"])
    assert_labelled_by_folder(labelled.where(split="train"), ["dog", "cat"])
    unlabelled = read(folders, classes=[]).where(split="test")
    assert (len(unlabelled), unlabelled.targets) == (1, None)


@pytest.mark.parametrize("others", ["test/cat scraped", "scraped"])
def test_splits_beside_other_folders_need_a_decision(read, others):
    folders = f"train/cat train/dog {others}"
    for wrong in (None, ["fox"]):
        with pytest.raises(ValueError, match=naming("splits", "'train'", "'scraped'", "classes=")):
            read(folders, classes=wrong)
    with pytest.warns(StokerWarning, match=naming("1 image", "no class")):
        assert_labelled_by_folder(read(folders, classes=["cat", "dog"]), ["cat", "dog"])
    tops = ["scraped", "test", "train"]
    assert read(folders, classes=tops).classes == tops
    assert len(read(folders, classes=[])) == len(folders.split())


def test_a_tar_may_begin_with_folders_that_look_like_splits(tmp_path):
    members = {f"home/test/v1/{name}/1.jpg": b"" for name in ("cat", "dog")}
    assert Images.from_tar(write_tar(tmp_path / "a.tar", members)).classes == ["cat", "dog"]


@given(
    st.lists(st.sampled_from(["data", "v1", "test"]), max_size=2),
    st.sets(st.sampled_from(["train", "Val", "test2017", "valid_set"]), min_size=2),
    st.sets(st.sampled_from(["cat", "dog", "7", "test tube", "train"]), min_size=2),
    st.lists(st.sampled_from(["images", "train", "a"]), max_size=2),
    st.booleans(),
)
def test_the_folders_around_splits_and_classes_do_not_matter(above, splits, names, below, packed):
    paths = {(*above, split, name, *below): (split, name) for split in splits for name in names}
    for classes in (None, sorted(names)):
        layout = find_layout(paths, classes, "", is_packed=packed)
        assert {path: (layout.split_of(path), layout.class_of(path)) for path in paths} == paths
