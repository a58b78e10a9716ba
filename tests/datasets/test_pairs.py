import pytest

from stoker.datasets.pairs import find_pairs

ROOT = "/data/masks/"


def pairs_of(*patterns):
    files = [ROOT + pattern.format(number) for pattern in patterns for number in range(3)]
    return find_pairs(lambda: files, ROOT)


def short(paths):
    return [path.removeprefix(ROOT) for path in paths]


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("images/{}.jpg", "masks/{}.png", ()),
        ("Images/{}.jpg", "Ground Truth/{}_mask.png", ()),
        ("imgs/{}.png", "annotations/trimaps/{}.png", ()),
        ("img_dir/train/{}.jpg", "ann_dir/train/{}.png", ()),
        ("images/train2017/{}.jpg", "labels/train2017/{}.png", ()),
        ("val/image/{}.jpg", "val/label/{}.png", ()),
        ("train/{}.jpg", "train_masks/{}_mask.gif", ()),
        ("train/{}.png", "trainannot/{}.png", ()),
        (
            "VOC/JPEGImages/{}.jpg",
            "VOC/SegmentationClass/{}.png",
            ["VOC/SegmentationObject/{}.png"],
        ),
        (
            "leftImg8bit/val/ulm/{}_leftImg8bit.png",
            "gtFine/val/ulm/{}_gtFine_labelIds.png",
            ["gtFine/val/ulm/{}_gtFine_color.png", "gtFine/val/ulm/{}_gtFine_instanceIds.png"],
        ),
        ("{}.jpg", "{}_mask.png", ()),
        ("{}.jpg", "masks/{}.png", ()),
        ("case{0}/scan.tif", "case{0}/scan_mask.tif", ()),
    ],
)
def test_the_usual_layouts_are_paired(image, mask, others):
    pairs = pairs_of(*others, mask, image)
    assert short(pairs.images) == [image.format(number) for number in range(3)]
    assert short(pairs.masks) == [mask.format(number) for number in range(3)]
    assert pairs.masks_without_image == []


@pytest.mark.parametrize(
    "patterns",
    [
        ("cat/{}.jpg", "dog/{}.jpg"),
        ("mask/{}.jpg", "no_mask/{}.jpg"),
        ("images/mask/{}.jpg", "images/face/{}.jpg"),
        ("with_mask/{}.jpg", "without_mask/{}.jpg"),
        ("train/label/{}.jpg", "train/bottle/{}.jpg"),
        ("photo/{}.jpg", "mask/{}.jpg", "sketch/{}.jpg", "vase/{}.jpg"),
        ("label_{0}/{0}.jpg", "other/{}.jpg"),
        ("masks/{}.png",),
        ("a/{}.jpg", "b/face{}_mask.jpg"),
    ],
)
def test_classes_stay_classes(patterns):
    assert pairs_of(*patterns) is None


def test_an_image_does_not_take_the_mask_of_another_split():
    pairs = pairs_of("train/images/{}.jpg", "val/images/{}.jpg", "val/masks/{}.png")
    assert short(pairs.masks) == ["", "", "", *(f"val/masks/{n}.png" for n in range(3))]


def test_folders_whose_names_do_not_match_are_still_no_classes():
    pairs = pairs_of("images/photo{}.jpg", "masks/drawn{}.png")
    assert (pairs.masks, len(pairs.masks_without_image)) == ([""] * 3, 3)
