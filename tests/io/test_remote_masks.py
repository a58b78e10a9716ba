"""Masks behind URLs are fetched, made and cached as their images are."""

import pytest
from PIL import Image
from torchvision.transforms import v2

import stoker
from tests.support import assert_obeys_rule, jpeg_bytes, noise, picture

pytest.importorskip("fsspec.asyn")

COUNT = 6


def test_a_remote_folder_of_masks_is_paired_and_fetched_once(web, tmp_path):
    for name in ("images", "masks"):
        (web.folder / name).mkdir()
    for n in range(COUNT):
        (web.folder / "images" / f"{n}.jpg").write_bytes(jpeg_bytes(picture(40, 50, n)))
        Image.fromarray(noise(40, 50, seed=n)).save(web.folder / "masks" / f"{n}_mask.png")
    urls = [f"{web.url}/images/{n}.jpg" for n in range(COUNT)]
    steps = v2.Compose([v2.RandomResizedCrop(16), v2.ToImage()])
    dataset = stoker.Images(urls, masks=f"{web.url}/masks", transform=steps)
    loader = stoker.DataLoader(dataset, 4, seed=0, cache_dir=tmp_path / "cache")
    assert assert_obeys_rule(loader).python == 0
    web.take_sent()
    assert len(list(loader)) == 2
    assert not web.take_sent()
    assert assert_obeys_rule(loader).cache_hits == COUNT
