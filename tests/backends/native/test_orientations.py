"""Photos that EXIF turns, followed by steps on threads, from every kind of source."""

import pytest
import torch
from torchvision.transforms import v2

from stoker import DataLoader, Images
from stoker.cache.keys import describe_prefix
from tests.internals import counters_of, plan_of
from tests.runtime.device.conftest import device_stream  # noqa: F401
from tests.support import assert_native, assert_obeys_rule, settle, turned_photo
from tests.tars import write_tar

# The self-check reads only the upright ones.
ORIENTATIONS = [1, 2, 3, 1, 4, 5, 1, 6, 7, 1, 8, 6]
PHOTOS = {f"{n:02}.jpg": turned_photo(60, 44, turn) for n, turn in enumerate(ORIENTATIONS)}
STEPS = {
    "blur first": [v2.GaussianBlur(3), v2.RandomResizedCrop(24), v2.ToImage()],
    "a view is blurred": [v2.ToImage(), v2.CenterCrop(40), v2.GaussianBlur(3)],
    "a stored call": [v2.ToImage(), v2.Resize((20, 30), antialias=False)],
    "floats": [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Resize((20, 30))],
}


def write_photos(folder):
    for name, contents in PHOTOS.items():
        (folder / name).write_bytes(contents)
    settle()
    return [folder / name for name in PHOTOS]


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("source", ["files", "tar", "urls"])
def test_turned_photos_are_exact_when_decoded_and_when_cached(request, tmp_path, source, steps):
    transform = v2.Compose(STEPS[steps])
    if source == "tar":
        dataset = Images.from_tar(write_tar(tmp_path / "a.tar", PHOTOS), transform=transform)
        settle()
    elif source == "urls":
        server = request.getfixturevalue("web")
        urls = [f"{server.url}/{path.name}" for path in write_photos(server.folder)]
        dataset = Images(urls, transform=transform)
    else:
        dataset = Images(write_photos(tmp_path), transform=transform)
    loader = DataLoader(dataset, 4, seed=0, cache="8MB")
    assert_native(loader)
    assert_native(loader)
    assert counters_of(loader).cache_hits == len(PHOTOS)


def test_pixels_that_the_first_release_may_have_stored_corrupt_have_another_key(tmp_path):
    def description(steps, **options):
        dataset = Images(write_photos(tmp_path), transform=v2.Compose(steps), **options)
        return describe_prefix(plan_of(DataLoader(dataset)).leaves[0].prefix)

    released = {"reader", "decoders", "ops", "keeps_metadata", "torch"}
    assert description(STEPS["a stored call"]).keys() > released
    assert description(STEPS["a stored call"], exif=False).keys() == released
    assert description([v2.Resize((20, 30)), v2.ToImage()]).keys() < released


def test_a_python_step_gets_the_real_tensors_strides(tmp_path):
    transform = v2.Compose([v2.ToImage(), lambda image: (image.clone(), image.stride())])
    loader = DataLoader(Images(write_photos(tmp_path), transform=transform), 4, collate_fn=list)
    assert assert_obeys_rule(loader).core == len(PHOTOS)


@pytest.mark.usefixtures("device_stream")
def test_turned_photos_are_exact_on_a_device(tmp_path):
    steps = [*STEPS["blur first"], v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, True)]
    dataset = Images(write_photos(tmp_path), transform=v2.Compose(steps))
    counters = assert_obeys_rule(DataLoader(dataset, 4, device="meta"))
    assert counters.on_device == len(PHOTOS)
