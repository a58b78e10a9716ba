import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile
from torchvision import datasets
from torchvision import transforms as T

from stoker import _core
from tests import support
from tests.core.outcomes import assert_behaves_as_dataset, outcome, uncached_loader
from tests.internals import counters_of
from tests.support import MEAN_AND_STD, REAL_DATA, REAL_FORMATS, needs_real_data

WORKLOADS = {
    "train": [
        T.RandomResizedCrop(224),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize(*MEAN_AND_STD),
    ],
    "val": [T.Resize(256), T.CenterCrop(224), T.ToTensor(), T.Normalize(*MEAN_AND_STD)],
    "multilabel": [T.Resize((256, 256)), T.ToTensor()],
}


def pillow_can_read(path):
    return not isinstance(outcome(lambda: Image.open(path).load()), type)


def test_this_build_decodes_jpeg():
    assert _core.jpeg_library(), "install libjpeg-turbo's headers: most of these tests need them"


@needs_real_data
@pytest.mark.parametrize("workload", WORKLOADS)
@support.portable_is_slow
def test_real_photos_are_native_and_later_epochs_use_seek_points(kernels, workload):
    dataset = datasets.ImageFolder(REAL_DATA / "photos", T.Compose(WORKLOADS[workload]))
    assert len(dataset) == 500
    loader = uncached_loader(dataset, 64, shuffle=True, seed=0)
    for _ in range(2):
        support.assert_native(loader)
        assert counters_of(loader).own_decoder > 450
    assert counters_of(loader).sought > 400 or workload == "multilabel"


@needs_real_data
@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("crop", [None, T.RandomResizedCrop(20, scale=(0.01, 1))])
def test_every_format_gives_pillows_pixels_or_its_error(kernels, crop):
    transform = T.Compose([crop, T.PILToTensor()] if crop else [T.PILToTensor()])
    loader = uncached_loader(support.files(REAL_FORMATS, transform), seed=0)
    assert loader.explain().native
    assert_behaves_as_dataset(loader)
    unreadable = [p for p in REAL_FORMATS if not pillow_can_read(p)]
    counters = counters_of(loader)
    assert counters.python == len(unreadable) <= 2
    assert counters.core >= 25
    assert counters.core + counters.pillow + counters.python == len(REAL_FORMATS) > 200


@needs_real_data
@pytest.mark.parametrize(
    "name",
    "410 411 420 422 440 444 grey grey_progressive progressive progressive_restart restart_3mcu "  # noqa: SIM905
    "restart_row rgb_colorspace mpo_two_frames exif6".split(),
)
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (17, 16), (148, 148)])
def test_crops_anywhere_in_every_kind_of_jpeg_equal_pillows(name, size):
    transform = T.Compose([T.RandomCrop(size), T.PILToTensor()])
    dataset = support.files([REAL_DATA / "formats" / "made" / f"{name}.jpg"] * 150, transform)
    support.assert_native(uncached_loader(dataset, 50, seed=0))


@given(
    position=st.floats(0, 1, exclude_max=True),
    garbage=st.binary(max_size=4)
    | st.sampled_from([b"\xff\xd9", b"\xff\xd3", b"\xff\xc4", b"\xff"]),
    removed=st.sampled_from([0, 1, 4, 300, 10**6]),
    options=st.sampled_from([{}, {"progressive": True}, {"restart_marker_blocks": 3}]),
)
def test_a_damaged_jpeg_behaves_as_in_the_dataset(tmp_path, position, garbage, removed, options):
    whole = support.jpeg_bytes(support.picture(80, 96), **options)
    at = int(position * len(whole))
    (tmp_path / "damaged.jpg").write_bytes(whole[:at] + garbage + whole[at + removed :])
    transform = T.Compose([T.RandomCrop(16, pad_if_needed=True), T.PILToTensor()])
    dataset = support.files([tmp_path / "damaged.jpg"] * 4, transform)
    assert_behaves_as_dataset(uncached_loader(dataset, seed=0))


def test_a_truncated_jpeg_loads_if_pillow_is_told_to_load_it(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    (tmp_path / "cut.jpg").write_bytes(support.jpeg_bytes(support.picture(80, 96))[:-900])
    support.assert_native(uncached_loader(support.files([tmp_path / "cut.jpg"], T.ToTensor())), 1)


def test_long_headers_and_trailers_stay_native(tmp_path):
    image = support.picture(40, 50)
    profile = np.random.default_rng(0).bytes(200_000)
    (tmp_path / "0.jpg").write_bytes(support.jpeg_bytes(image, icc_profile=profile))
    (tmp_path / "1.jpg").write_bytes(support.jpeg_bytes(image) + profile)
    support.assert_native(uncached_loader(support.files(tmp_path.iterdir(), T.ToTensor()), 2))


def test_formats_are_told_by_content(tmp_path):
    image = support.picture(40, 50)
    image.save(tmp_path / "png.JPEG", "PNG")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    image.save(tmp_path / "jpeg.png", "JPEG")
    image.save(tmp_path / "bitmap.jpg", "BMP")
    dataset = support.files(tmp_path.iterdir(), T.Compose(WORKLOADS["train"]))
    support.assert_native(uncached_loader(dataset, 4), by_pillow=2)


def test_every_pair_of_chroma_gives_pillows_colours(kernels, tmp_path):
    # Flat blocks of chroma are coded exactly. Luma varies within each, so that not all is clipped.
    rows, columns = np.indices((2048, 2048))
    planes = [columns % 8 * 36, rows // 8, columns // 8]
    path = tmp_path / "chroma.jpg"
    bands = [Image.fromarray(plane.astype(np.uint8)) for plane in planes]
    Image.merge("YCbCr", bands).save(path, quality=100, subsampling="4:4:4")
    with Image.open(path) as stored:
        stored.draft("YCbCr", None)
        assert np.array_equal(np.asarray(stored)[..., 1:], np.dstack(planes[1:]))
    loader = uncached_loader(support.files([path], T.PILToTensor()), seed=0)
    support.assert_native(loader)
    assert counters_of(loader).own_decoder == 1
