import os

import pytest
from PIL import Image, features
from torchvision import datasets
from torchvision import transforms as T

from stoker import Images
from stoker.datasets.folder import list_folder
from stoker.errors import StokerWarning
from tests.messages import naming
from tests.support import REAL_DATA, assert_same, needs_real_data


def make(root, *names):
    """Empty files: listing them works only if none has to be read."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(root, classes=None):
    listing = list_folder(root, classes)
    names = [os.path.relpath(path, root) for path in listing.paths]
    return list(zip(names, listing.labels.values.tolist(), strict=True)), listing.classes


def test_a_tidy_folder_gives_image_folders_samples(photo_root):
    images = Images.from_folder(photo_root, transform=T.PILToTensor())
    assert images.classes == ["cat", "dog"]
    assert_same(list(images), list(datasets.ImageFolder(photo_root, T.PILToTensor())))


@needs_real_data
def test_the_real_photos_are_listed_as_image_folder_lists_them():
    root = REAL_DATA / "photos"
    assert list(list_folder(root, None).paths) == [p for p, _ in datasets.ImageFolder(root).samples]


def test_nested_folders_are_in_image_folders_order(tmp_path):
    make(tmp_path, "a/z.jpg", "a/b/c/1.jpg", "a/b-c/1.jpg", "a/b/2.jpg", "a/B.jpg", "B/1.jpg")
    expected = datasets.ImageFolder(tmp_path).samples
    assert listed(tmp_path)[0] == [(os.path.relpath(p, tmp_path), c) for p, c in expected]


def test_hidden_and_junk_entries_are_ignored(tmp_path):
    make(tmp_path, ".ipynb_checkpoints/1.jpg", "__MACOSX/cat/1.jpg", ".DS_Store", "._cat")
    make(tmp_path, "cat/1.jpg", "cat/._1.jpg", "cat/Thumbs.db", "cat/@eaDir/1.jpg", "cat/.x/1.jpg")
    assert listed(tmp_path) == ([("cat/1.jpg", 0)], ["cat"])


def test_classes_keep_their_ids_when_one_is_missing(tmp_path):
    make(tmp_path, "ant/1.jpg", "cow/1.jpg")
    classes = ["cow", "bee", "ant"]
    assert listed(tmp_path, classes) == ([("cow/1.jpg", 0), ("ant/1.jpg", 2)], classes)
    with pytest.raises(ValueError, match=naming("not in classes=", "cow")):
        list_folder(tmp_path, ["ant", "bee"])


def test_numbered_folders_are_in_numeric_order(tmp_path):
    make(tmp_path, *(f"{number}/1.jpg" for number in range(12)))
    samples = [(f"{number}/1.jpg", number) for number in range(12)]
    assert listed(tmp_path) == (samples, list(map(str, range(12))))
    assert listed(tmp_path, range(12)) == (samples, list(range(12)))


def test_the_order_does_not_depend_on_the_unicode_form(tmp_path):
    make(tmp_path, "e\u0301/1.jpg", "f/e\u0301.jpg", "f/f.jpg")
    samples = [("f/f.jpg", 0), ("f/e\u0301.jpg", 0), ("e\u0301/1.jpg", 1)]
    assert listed(tmp_path) == (samples, ["f", "\u00e9"])


def test_every_extension_that_pillow_reads_is_read_in_any_case(tmp_path):
    formats = {"a.gif": "GIF", "b.jfif": "JPEG", "c.JPG": "JPEG", "d.Tiff": "TIFF", "e.mpo": "JPEG"}
    if "avif" in features.get_supported_modules():
        formats["f.avif"] = "AVIF"
    for width, (name, kind) in enumerate(formats.items(), 1):
        Image.new("RGB", (width, 2)).save(tmp_path / name, kind)
    images = Images.from_folder(tmp_path)
    assert (images.targets, images.classes) == (None, None)
    assert [image.shape for image in images] == [(3, 2, n + 1) for n in range(len(formats))]


def test_other_files_are_counted_in_one_warning(tmp_path):
    make(tmp_path, "a/1.jpg", "a/2.CR2", "b/3.cr2", "b/4.png", "b/5.pdf", "b/6.h5", "README")
    with pytest.warns(StokerWarning, match=naming("5 file", "2 .cr2")) as caught:
        images = Images.from_folder(tmp_path)
    assert images.targets.tolist() == [0, 1]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_folder_without_images_keeps_its_id_and_is_pointed_out(tmp_path):
    make(tmp_path, "a/.keep", "b/1.jpg")
    with pytest.warns(StokerWarning, match=r"without images.*: a\b"):
        assert listed(tmp_path) == ([("b/1.jpg", 1)], ["a", "b"])
    assert listed(tmp_path, ["b"]) == ([("b/1.jpg", 0)], ["b"])


def test_images_beside_class_folders_need_a_decision(tmp_path):
    make(tmp_path, "cover\x1b.jpg", "a/1.jpg")
    with pytest.raises(ValueError, match=naming(r"cover\x1b.jpg", "no class", "classes=")):
        list_folder(tmp_path, None)
    with pytest.warns(StokerWarning, match=naming("1 image", "no class")):
        assert listed(tmp_path, ["a"]) == ([("a/1.jpg", 0)], ["a"])


def test_links_are_followed_but_never_in_circles(tmp_path):
    make(tmp_path, "root/a/1.jpg", "elsewhere/2.jpg")
    root = tmp_path / "root"
    links = {"b": "../elsewhere", "a/2.jpg": "1.jpg", "a/me": ".", "a/up": "..", "a/top": "../.."}
    for name, target in (links | {"a/3.jpg": "gone.jpg", "a/4.jpg": "4.jpg"}).items():
        (root / name).symlink_to(target)
    with pytest.warns(StokerWarning, match="2 broken link"):
        assert listed(root) == ([("a/1.jpg", 0), ("a/2.jpg", 0), ("b/2.jpg", 1)], ["a", "b"])


def test_a_relative_root_outlives_a_change_of_directory(photo_root, tmp_path, monkeypatch):
    monkeypatch.chdir(photo_root)
    images = Images.from_folder("cat")
    monkeypatch.chdir(tmp_path)
    assert images[0].shape == (3, 60, 190)


def test_a_root_without_images_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no such folder.*absent"):
        Images.from_folder(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=naming("no images", tmp_path)):
        Images.from_folder(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"1 \.heic"):
        Images.from_folder(make(tmp_path, "a/1.heic"))
    with pytest.raises(NotADirectoryError, match="from_table"):
        Images.from_folder(tmp_path / "a/1.heic")
