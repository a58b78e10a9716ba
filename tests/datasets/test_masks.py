"""What `Images(masks=)` means, without a loader's help."""

import pickle
import struct
import zlib

import numpy as np
import pandas
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import stoker
from stoker.datasets.masks import match_masks
from tests.messages import naming
from tests.pngs import SIGNATURE, chunk
from tests.support import assert_obeys_rule, assert_same, exif_with, noise, picture

SIZE = 12, 16
IDS = noise(*SIZE)


@pytest.fixture
def photo(tmp_path):
    picture(*SIZE).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


def write_pairs(root, names):
    """The mask of each has its position as its only id."""
    for number, name in enumerate(names):
        image, mask = root / "images" / f"{name}.jpg", root / "masks" / f"{name}.png"
        for path in (image, mask):
            path.parent.mkdir(parents=True, exist_ok=True)
        picture(*SIZE, seed=number).save(image)
        Image.new("L", SIZE[::-1], number).save(mask)
    return root / "images", root / "masks"


def write_png(path, values, bits, colour_type=0):
    """Pillow writes neither grey of two or four bits nor colours of 16."""
    columns = np.unpackbits(values.astype(">u2")[..., None].view(np.uint8), axis=-1)[..., -bits:]
    rows = np.packbits(columns.reshape(len(values), -1), axis=1)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], bits, colour_type, 0, 0, 0)
    packed = zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes())
    path.write_bytes(SIGNATURE + chunk(b"IHDR", header) + chunk(b"IDAT", packed) + chunk(b"IEND"))


def saved(convert, **options):
    return lambda path, ids: convert(ids).save(path, **options)


def with_palette(ids):
    image = Image.fromarray(ids)
    image.putpalette(noise(768, seed=1).tobytes())
    return image


def write_pgm(path, ids):
    path.write_bytes(
        b"P5 16 12 %d\n" % ids.max() + ids.astype(ids.dtype.newbyteorder(">")).tobytes()
    )


DEEP = IDS.astype(np.uint16) * 199
FILES = {
    "grey.png": (IDS, saved(Image.fromarray)),
    "keyed.png": (IDS, saved(Image.fromarray, transparency=3)),
    "palette.png": (IDS, saved(with_palette, transparency=0)),
    "small-palette.png": (IDS % 4, saved(with_palette, bits=2)),
    "palette.gif": (IDS, saved(with_palette, optimize=False)),
    "one-bit.png": (IDS % 2, saved(lambda ids: Image.fromarray(ids > 0))),
    "two-bits.png": (IDS % 4, lambda path, ids: write_png(path, ids, 2)),
    "four-bits.png": (IDS % 16, lambda path, ids: write_png(path, ids, 4)),
    "grey-as-rgb.png": (IDS, saved(lambda ids: Image.fromarray(ids).convert("RGB"))),
    "opaque.png": (IDS, saved(lambda ids: Image.fromarray(ids).convert("RGBA"))),
    "deep.png": (DEEP, saved(Image.fromarray)),
    "deep-keyed.png": (DEEP, saved(Image.fromarray, transparency=int(DEEP[0, 0]))),
    "deep-as-rgb.png": (DEEP, lambda path, ids: write_png(path, np.dstack([ids] * 3), 16, 2)),
    "deep.tif": (DEEP, saved(Image.fromarray)),
    "signed.tif": (DEEP.astype(np.int32) - 70_000, saved(Image.fromarray)),
    "few-levels.pgm": (IDS % 21, write_pgm),
    "more-levels.pgm": (DEEP % 1000, write_pgm),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_its_stored_ids(photo, tmp_path, name):
    ids, write = FILES[name]
    write(tmp_path / name, ids)
    dataset = stoker.Images([photo], masks=[tmp_path / name])
    expected = tv_tensors.Mask(ids[None].astype(np.uint8 if ids.itemsize == 1 else np.int32))
    assert_same(dataset[0], (stoker.Images([photo])[0], expected))
    assert_obeys_rule(stoker.DataLoader(dataset.with_transform(v2.Compose([v2.ToImage()]))))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "CMYK"])
def test_a_mask_of_colours_is_refused_with_a_way_out(photo, tmp_path, mode):
    Image.fromarray(noise(*SIZE, 4)).convert(mode).save(mask := tmp_path / "mask.tif")
    with pytest.raises(ValueError, match=naming(mask, photo, "palette")):
        stoker.Images([photo], masks=[mask])[0]


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        (IDS[None], IDS),
        ([IDS], IDS),
        ([torch.from_numpy(IDS)], IDS),
        (torch.from_numpy(IDS[None]).long() - 1, IDS.astype(np.int64) - 1),
        (DEEP[None].astype(">u2"), DEEP.astype(np.int32)),
        (IDS[None] > 99, (IDS > 99).astype(np.uint8)),
        (IDS[None, ..., None], IDS[None]),
        ([np.stack([IDS, IDS])], np.stack([IDS, IDS])),
    ],
)
def test_an_array_keeps_its_ids_and_is_never_written_to(masks, expected):
    def overwrite(image, mask):
        return mask.clone(), mask.zero_()

    dataset = stoker.Images(noise(1, *SIZE), masks=masks, transform=overwrite)
    for _ in range(2):
        assert_same(dataset[0][0], tv_tensors.Mask(expected))


def test_the_transform_gets_what_torchvision_would_make_of_the_files(photo, tmp_path):
    Image.fromarray(IDS).save(mask := tmp_path / "mask.png")
    steps = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip(), v2.ToImage()])
    with stoker.seeded(3):
        expected = steps(Image.open(photo).convert("RGB"), tv_tensors.Mask(Image.open(mask)))
    with stoker.seeded(3):
        sample = stoker.Images([photo], [7], masks=[mask], transform=steps)[0]
    assert_same(sample, (*expected, 7))


def test_a_missing_or_unfitting_mask_names_both_files_and_can_be_skipped(photo, tmp_path):
    masks = [tmp_path / name for name in ("good.png", "missing.png", "small.png")]
    Image.fromarray(IDS).save(masks[0])
    Image.fromarray(IDS[:5]).save(masks[2])
    dataset = stoker.Images([photo] * 3, masks=masks)
    with pytest.raises(FileNotFoundError, match=naming(masks[1], photo)):
        list(stoker.DataLoader(dataset, 3))
    with pytest.raises(ValueError, match=naming(masks[2], photo, "5x16", "12x16")):
        list(stoker.DataLoader(dataset, 1, sampler=[2]))
    with pytest.warns(stoker.StokerWarning):
        ((_, kept),) = stoker.DataLoader(dataset, 3, on_error="skip")
    assert torch.equal(kept, torch.from_numpy(IDS)[None, None])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_is_turned_by_its_own_orientation_only(tmp_path, orientation):
    exif = exif_with(orientation)
    photo, tagged, upright = (tmp_path / name for name in ("a.jpg", "tagged.png", "upright.png"))
    picture(*SIZE).save(photo, exif=exif)
    Image.fromarray(IDS).save(tagged, exif=exif)
    Image.fromarray(ids := np.array(ImageOps.exif_transpose(Image.open(tagged)))).save(upright)
    dataset = stoker.Images([photo] * 2, masks=[tagged, upright])
    for _, mask in (dataset[0], dataset[1]):
        assert_same(mask, tv_tensors.Mask(ids[None]))
    assert_obeys_rule(stoker.DataLoader(dataset, 2))
    if orientation > 4:
        with pytest.raises(ValueError, match="exif=False"):
            stoker.Images([photo], masks=[IDS])[0]


@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (transforms.Compose([transforms.ToTensor()]), "Compose"),
        (v2.Compose([v2.ToImage(), v2.RandomApply([transforms.Resize(4)], 1)]), "Resize"),
        (lambda image: image, "lambda"),
    ],
)
def test_a_transform_of_one_argument_is_refused(transform, name):
    dataset = stoker.Images(noise(1, *SIZE), masks=[IDS])
    with pytest.raises(TypeError, match=naming(name, "v2")):
        dataset.with_transform(transform)
    dataset.transform = transform
    with pytest.raises(TypeError, match=naming(name, "v2")):
        list(stoker.DataLoader(dataset))


def test_a_transform_must_return_both():
    dataset = stoker.Images(noise(1, *SIZE), masks=[IDS], transform=lambda image, mask: image)
    with pytest.raises(TypeError, match="return image, mask"):
        list(stoker.DataLoader(dataset))


@pytest.mark.parametrize(
    ("masks", "error", "facts"),
    [
        ([IDS], ValueError, (2, "images", 1, "masks")),
        (["a.png", None], TypeError, ("mask 1", "None")),
        (["a.png", IDS], TypeError, ("mask 1", "ndarray")),
        ({"a.png", "b.png"}, TypeError, ("set", "list")),
        (IDS[:2], ValueError, ("(2, 16)", "HW")),
        (".", TypeError, ("array", "list")),
    ],
)
def test_unfit_arguments_are_refused(masks, error, facts):
    with pytest.raises(error, match=naming(*facts)):
        stoker.Images(noise(2, *SIZE), masks=masks)


def test_a_folder_is_paired_by_name_and_parts_keep_their_masks(tmp_path):
    names = ["train/cat/0", "train/cat/1", "train/dog/0", "train/dog/1", "val/cat/0", "val/dog/0"]
    images, masks = write_pairs(tmp_path, names)
    whole = stoker.Images.from_folder(images, masks=masks)
    assert "masks" in repr(whole)
    assert stoker.stats(whole).class_counts == {"cat": 3, "dog": 3}
    parts = whole.where(split="val"), *stoker.split(whole, [0.5, 0.5])
    for part in (whole, pickle.loads(pickle.dumps(whole)), *parts):
        for image, mask, target in map(part.__getitem__, range(len(part))):
            name = names[mask[0, 0, 0]]
            assert torch.equal(image, stoker.Images([images / f"{name}.jpg"])[0])
            assert whole.classes[target] in name


def test_a_folder_that_lacks_or_doubles_a_mask_is_refused(tmp_path):
    images, masks = write_pairs(tmp_path, "abc")
    with pytest.raises(FileNotFoundError, match="among the images"):
        stoker.Images.from_folder(tmp_path, masks=masks)
    (masks / "b.png").rename(masks / "a_mask.png")
    with pytest.raises(ValueError, match=naming(images / "a.jpg", "a.png", "a_mask.png")):
        stoker.Images.from_folder(images, masks=masks)
    (masks / "a.png").unlink()
    with pytest.raises(FileNotFoundError, match=naming(1, 3, images / "b.jpg", masks, "b.png")):
        stoker.Images.from_folder(images, masks=masks)


def test_an_image_never_takes_the_mask_of_a_namesake(tmp_path):
    images, masks = write_pairs(tmp_path, ["train/0", "val/0"])
    (masks / "val" / "0.png").unlink()
    with pytest.raises(FileNotFoundError, match=naming(images / "val" / "0.jpg")):
        stoker.Images.from_folder(images, masks=masks)
    (masks / "train" / "0.png").rename(masks / "0.png")
    with pytest.raises(ValueError, match=naming(masks / "0.png", "train/0.jpg", "val/0.jpg")):
        stoker.Images.from_folder(images, masks=masks)


def test_a_column_of_a_table_can_name_the_masks(tmp_path):
    write_pairs(tmp_path, "abc")

    def read(*rows):
        lines = [f"images/{image}.jpg,{mask},{label}" for image, mask, label in rows]
        (tmp_path / "table.csv").write_text("\n".join(["image,outline,label", *lines]))
        return stoker.Images.from_table(tmp_path / "table.csv", masks="outline")

    rows = [("c", "masks/c.png", "cat"), ("a", "masks/a.png", "cat"), ("b", "masks/b.png", "dog")]
    assert [(mask.max(), label) for _, mask, label in read(*rows)] == [(2, 0), (0, 0), (1, 1)]
    merged = read(("a", "masks/a.png", "dog"), *rows)
    assert [(mask.max(), labels.sum()) for _, mask, labels in merged] == [(0, 2), (2, 1), (1, 1)]
    with pytest.raises(ValueError, match=naming("outline", "several masks")):
        read(("a", "masks/b.png", "dog"), *rows)
    with pytest.raises(FileNotFoundError, match=naming("masks/d.png")):
        read(("a", "masks/d.png", "cat"), *rows)
    with pytest.raises(ValueError, match=naming("outline", "the image itself")):
        read(*((name, f"images/{name}.jpg", label) for name, _, label in rows))


def test_a_parquet_file_can_hold_images_and_masks(tmp_path):
    pytest.importorskip("pyarrow")
    folders = zip(("image", "label"), write_pairs(tmp_path, "abc"), strict=True)
    columns = {
        name: [{"bytes": path.read_bytes(), "path": path.name} for path in sorted(folder.iterdir())]
        for name, folder in folders
    }
    pandas.DataFrame(columns).to_parquet(tmp_path / "scenes.parquet")
    dataset = stoker.Images.from_table(tmp_path / "scenes.parquet", masks="label")
    assert [mask.max() for _, mask in dataset] == [0, 1, 2]
    assert assert_obeys_rule(stoker.DataLoader(dataset, 2)).python == 0


@pytest.mark.parametrize(
    ("image", "mask", "other"),
    [
        ("/x/7.jpg", "/y/7_mask.gif", "/y/17.png"),
        ("/x/7.jpg", "/y/7.jpg.png", "/y/7.5.png"),
        ("/x/7.jpg", "/x/7.png", "/x/7.jpg"),
        ("/x/7_sat.jpg", "/x/7_mask.png", "/x/7_sat.jpg"),
        ("/x/u_1_leftImg8bit.png", "/y/u_1_gtFine_labelIds.png", "/y/u_1_gtFine_color.png"),
        ("/x/val/a/7.jpg", "/y/val/a/7.png", "/y/val/b/7.png"),
        ("/x/val/images/7.jpg", "/x/val/masks/7.png", "/x/train/masks/7.png"),
        ("https://host/x/7.jpg?key=1", "https://host/y/7.png?key=2", "https://host/y/8.png"),
    ],
)
def test_names_of_public_datasets_are_matched(image, mask, other):
    assert match_masks([image], [other, mask]) == [[mask]]
