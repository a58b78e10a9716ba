import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from stoker import Images
from tests.support import REAL_DATA, needs_real_data, noise, picture

FORMATS = REAL_DATA / "formats"


def read(path, **options):
    return Images([path], transform=np.asarray, **options)[0]


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


@needs_real_data
@pytest.mark.parametrize("name", ["grey16.png", "grey16.tif", "float32.tif"])
def test_real_deep_images_show_the_picture(name):
    with Image.open(FORMATS / "libjpeg-turbo" / "testorig.ppm") as original:
        expected = original.convert("L").convert("RGB")
    assert distance(read(FORMATS / "made" / name), expected).max() <= 1


@pytest.mark.parametrize(
    ("name", "factor"),
    [("a.png", np.uint16(257)), ("a.tif", np.uint16(257)), ("a.tif", np.float32(1 / 255))],
)
def test_deep_images_are_scaled_by_their_type_not_their_content(tmp_path, name, factor):
    dark = noise(5, 7) // 4
    Image.fromarray(dark * factor).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name, mode="L"), dark)


def test_floats_beyond_one_are_refused_with_a_way_out(tmp_path):
    heights = np.array([[0, 4807.5]], np.float32)
    Image.fromarray(heights).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match='mode="F"'):
        read(tmp_path / "a.tif")
    assert Images([tmp_path / "a.tif"], mode="F")[0].tolist() == [[[0, 4807.5]]]


def test_16_bits_can_be_kept(tmp_path):
    Image.fromarray(np.array([[1, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png", mode="I").tolist() == [[1, 65535]]


@needs_real_data
@pytest.mark.parametrize("orientation", range(1, 9))
def test_real_photos_are_upright_unless_exif_is_off(orientation):
    path = FORMATS / "exif" / f"Landscape_{orientation}.jpg"
    with Image.open(path) as stored:
        np.testing.assert_array_equal(read(path), ImageOps.exif_transpose(stored).convert("RGB"))
        np.testing.assert_array_equal(read(path, exif=False), stored.convert("RGB"))


@pytest.mark.parametrize("extension", ["png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_other_formats_are_turned_once(tmp_path, extension, orientation):
    stored, path = picture(6, 10), tmp_path / f"a.{extension}"
    exif = stored.getexif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(path, exif=exif.tobytes(), lossless=True)
    upright = ImageOps.exif_transpose(stored)
    np.testing.assert_array_equal(read(path), upright)
    np.testing.assert_array_equal(read(path, exif=False), stored)
    np.testing.assert_array_equal(Images([path], transform=ImageOps.exif_transpose)[0], upright)


def test_a_drawing_on_a_transparent_background_is_put_on_white(tmp_path):
    drawing = np.zeros((1, 3, 4), np.uint8)
    drawing[0, :, 3] = 0, 51, 255
    Image.fromarray(drawing).save(tmp_path / "rgba.png")
    Image.fromarray(drawing).convert("LA").save(tmp_path / "la.png")
    for name in ("rgba.png", "la.png"):
        assert read(tmp_path / name).tolist() == [[[255] * 3, [204] * 3, [0] * 3]]
    np.testing.assert_array_equal(read(tmp_path / "rgba.png", mode="RGBA"), drawing)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_transparent_palette_entry_is_white(tmp_path, name):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([0, 0, 0, 9, 8, 7])
    image.save(tmp_path / name, transparency=0)
    assert read(tmp_path / name).tolist() == [[[255, 255, 255], [9, 8, 7]]]


@needs_real_data
def test_every_real_file_becomes_rgb_of_its_own_size():
    paths = [*FORMATS.glob("pngsuite/*.png"), *FORMATS.glob("pillow/*.*"), *FORMATS.glob("made/*")]
    assert len(paths) > 100
    for path in paths:
        with Image.open(path) as image:
            width, height = ImageOps.exif_transpose(image).size
        assert read(path, bits=16).shape == (height, width, 3), path
