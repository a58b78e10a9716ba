"""label-shift, conflicting-ids, disjoint-classes and hidden-class."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import (
    ConcatDataset,
    Subset,
    TensorDataset,
)
from torchvision.datasets import ImageFolder

import stoker
from tests.messages import assert_names
from tests.tools.doctor.helpers import (
    AUGMENT,
    PLAIN,
    Arrays,
    HandWritten,
    assert_passes,
    class_folders,
    finding,
    loader,
    pictures,
    run_fix,
    saved,
    tensors,
    why_unchecked,
)


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    root = tmp_path_factory.mktemp("splits")
    train = class_folders(root / "train", ["ant", "bee", "cat", "dog"])
    return train, class_folders(root / "val", ["ant", "cat", "dog"], seed=10)


def globbed(root):
    """Its names and ids are in no attribute."""
    paths = sorted(root.glob("*/*"))
    ids = tuple(sorted({path.parent.name for path in paths})).index
    return HandWritten(
        lambda i: (PLAIN(Image.open(paths[i])), ids(paths[i].parent.name)), len(paths)
    )


def named(**attributes):
    dataset = Arrays()
    vars(dataset).update(attributes)
    return dataset


def test_a_class_missing_from_validation_shifts_the_ids(roots):
    train, val = (ImageFolder(root, PLAIN) for root in roots)
    evidence = "'cat'", 2, "train_loader", 1, "val_loader"
    assert_names(finding("label-shift", Subset(train, range(1, 12)), val), *evidence)
    assert_names(finding("label-shift", *map(globbed, roots)), *evidence)
    val.classes, val.class_to_idx = train.classes, train.class_to_idx
    assert_names(finding("label-shift", train, val), *evidence)


def test_ids_from_two_tables_are_compared_by_name():
    train, val = named(label2id={"a": 0, "b": 1}), named(label2id={"b": 0, "a": 1})
    assert_names(finding("label-shift", train, val), "'a'", 0, 1)
    assert finding("label-shift", named(classes=["a", "b"]), named(classes=["b"]))


def test_mended_ids_pass_and_disjoint_classes_are_no_shift(roots, tmp_path):
    train = ImageFolder(roots[0], PLAIN)
    assert_passes("label-shift", train, ImageFolder(roots[1], PLAIN, [0, 2, 3].__getitem__))
    assert_passes("label-shift", train, stoker.Images.from_folder(roots[1], classes=train.classes))
    others = ImageFolder(class_folders(tmp_path, ["elk", "fox"]), PLAIN)
    assert "in common" in why_unchecked("label-shift", train, others)
    assert "neither" in why_unchecked("label-shift", Arrays(), Arrays())


@pytest.fixture(scope="module")
def other_classes(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("other_classes"), ["elk", "fox"], seed=20)


class Wrapped(HandWritten):
    def __init__(self, inner, offset=0):
        self.inner, self.offset, self.length = inner, offset, len(inner)

    def __getitem__(self, index):
        image, label = self.inner[index]
        return {"image": image, "label": label + self.offset}


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: ImageFolder(a, PLAIN) + ImageFolder(b, PLAIN),
        lambda a, b: stoker.DataLoader(ConcatDataset(map(stoker.Images.from_folder, (a, b))), 4),
        lambda a, b: globbed(a) + globbed(b),
        lambda a, b: Subset(globbed(a) + globbed(a) + Subset(ImageFolder(b), range(3, 9)), [0, 29]),
        lambda a, b: Wrapped(Wrapped(ImageFolder(a, PLAIN)) + Wrapped(ImageFolder(b, PLAIN))),
        lambda *_: (
            named(classes=["ant", "bee", "cat", "dog"])
            + named(classes=["ant", "cat", "dog", "elk"])
        ),
    ],
    ids=["ImageFolder", "Images", "hand-written", "nested", "wrapped", "arrays"],
)
def test_one_class_with_two_ids_in_a_concatenation_is_an_error(roots, join):
    assert_names(finding("conflicting-ids", join(*roots)), "'cat'", 2, "train_loader.dataset.")


@pytest.mark.parametrize("read", [ImageFolder, globbed])
def test_two_classes_with_one_id_are_a_warning(roots, other_classes, read):
    message = finding("conflicting-ids", read(roots[0]) + read(other_classes), None, "warning")
    assert_names(message, 0, "'ant'", "train_loader.dataset.datasets[0]", "'elk'")


def test_the_advice_gives_each_joined_class_one_id(roots, other_classes):
    folders = [*roots, other_classes]
    parts = [ImageFolder(root) for root in folders]
    names = {"stoker": stoker, "parts": parts, "roots": folders, "transform": PLAIN}
    joined = ConcatDataset(run_fix("conflicting-ids", ConcatDataset(parts), **names)["parts"])
    assert [label for _, label in joined][::3] == [0, 1, 2, 3, 0, 2, 3, 4, 5]
    assert_passes("conflicting-ids", joined)


def test_joined_datasets_whose_ids_agree_or_were_mapped_pass(roots, other_classes):
    first = ImageFolder(roots[0])
    for other in (
        ImageFolder(roots[0], AUGMENT),
        ImageFolder(roots[1], None, [0, 2, 3].__getitem__),
        ImageFolder(roots[1], None, lambda _: 9),
        ImageFolder(other_classes, None, lambda label: label + 4),
        Wrapped(ImageFolder(other_classes), 4),
    ):
        assert_passes("conflicting-ids", first + other)
    assert_passes("conflicting-ids", ConcatDataset(stoker.split_by_class(first).values()))


def test_lists_of_classes_are_not_believed_where_the_ids_were_moved():
    first, edited = named(classes=list("abcd")), named(classes=list("efgh"), labels=[7] * 16)
    for other in Arrays(), edited, Wrapped(named(classes=list("efgh")), 4):
        assert "no two datasets" in why_unchecked("conflicting-ids", first + other)


def sorted_halves():
    images = tensors(60)
    return [TensorDataset(images[x], torch.arange(60)[x] // 10) for x in np.s_[:40, 40:]]


@pytest.mark.parametrize("read", [ImageFolder, stoker.Images.from_folder, globbed])
def test_validation_on_other_class_names_is_a_warning(roots, other_classes, read):
    assert "'elk', 'fox'" in finding(
        "disjoint-classes", read(roots[0]), read(other_classes), "warning"
    )
    assert_passes("disjoint-classes", *map(read, roots))


def test_a_sorted_dataset_cut_in_two_is_a_warning_and_the_advice_mends_it():
    train, val = sorted_halves()
    assert_names(finding("disjoint-classes", train, val, "warning"), "4, 5", "20 samples")
    with stoker.seeded(0):
        parts = run_fix("disjoint-classes", train, val, stoker=stoker, dataset=train + val)
    assert_passes("disjoint-classes", parts["train"], parts["val"])


def test_new_classes_that_seem_to_be_meant_are_a_note(roots, other_classes):
    train, val = sorted_halves()
    episodes = loader(val, batch_size=1, batch_sampler=[range(5, 15), range(20)])
    assert finding("disjoint-classes", train, episodes, "note")
    pairs = HandWritten(lambda i: (train[i][0], train[i - 1][0], train[i][1]), 40)
    assert finding("disjoint-classes", pairs, val, "note")
    numbered_on = ImageFolder(other_classes, PLAIN, lambda label: label + 4)
    assert finding("disjoint-classes", ImageFolder(roots[0], PLAIN), numbered_on, "note")
    assert_passes("disjoint-classes", train, val + Subset(train, [0]))


def test_few_samples_of_many_classes_and_captions_are_not_said_to_be_disjoint():
    for label in (int, "photo number {}".format):
        train, val = (Arrays(labels=list(map(label, range(n, n + 16)))) for n in (0, 16))
        assert "too few" in why_unchecked("disjoint-classes", train, val)
    for label in (-1, "A dog that runs on a beach."):
        assert "no single class" in why_unchecked(
            "disjoint-classes", Arrays(), Arrays(labels=[label] * 16)
        )


def test_folders_of_frames_are_not_taken_for_classes(tmp_path):
    def videos(names):
        paths = sorted(class_folders(tmp_path / names, names).glob("*/*"))
        return HandWritten(lambda i: (PLAIN(Image.open(paths[i])), 2 - i // 3), len(paths))

    assert_passes("disjoint-classes", videos("abc"), videos("def"))
    assert "no two datasets" in why_unchecked("conflicting-ids", videos("abc") + videos("def"))


def test_a_dot_folder_that_became_a_class_is_an_error(tmp_path):
    class_folders(tmp_path, [".thumbs", "cat"])
    dataset = Subset(ImageFolder(tmp_path, PLAIN), [0, 4])
    assert_names(finding("hidden-class", dataset), "'.thumbs'", 0)
    assert finding("hidden-class", named(classes=["cat"]) + dataset)
    assert finding("hidden-class", named(classes=[".ipynb_checkpoints", "cat"]))
    assert_passes("hidden-class", stoker.Images.from_folder(tmp_path))
    assert_passes("hidden-class", named(classes=[".", ".NET", "C"], root=tmp_path))


def test_masks_that_became_a_class_are_an_error_and_the_advice_pairs_them(tmp_path):
    ids = np.repeat(np.uint8([0, 7, 255]), [8, 6, 2])[:, None].repeat(16, 1)
    saved(tmp_path / "images", pictures(4), "jpg")
    saved(tmp_path / "masks", [ids] * 4)
    train = stoker.DataLoader(stoker.Images.from_folder(tmp_path), 2, shuffle=True)
    assert_names(finding("hidden-class", train), "'masks'", 1)
    mended = run_fix("hidden-class", train, stoker=stoker, root=tmp_path)["dataset"]
    assert mended[0][1].unique().tolist() == [0, 7, 255]
