"""Later epochs jump to the crop, and give the same pixels."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile
from torchvision import transforms as T

import stoker
from tests import support
from tests.internals import counters_of, seek_file_of
from tests.messages import assert_names, cache_notes
from tests.support import REAL_DATA, assert_obeys_rule, needs_real_data

CROP = T.Compose([T.RandomResizedCrop(24, scale=(0.01, 0.3)), T.PILToTensor()])


def save(path, size=(260, 420), seed=0, mode="RGB", **options):
    """Noise makes a file large, and an index may take a share of its file's size."""
    picture = Image.fromarray(support.noise(*size, 3, seed=seed)).convert(mode)
    # Pillow's buffer for optimised files is too small for noise.
    with mock.patch.object(ImageFile, "MAXBLOCK", 1 << 22):
        picture.save(path, **{"quality": 90} | options)
    return path


def learnt(paths, **options):
    """A loader that has decoded each file down to its last row."""
    dataset = support.files(paths, T.PILToTensor())
    loader = stoker.DataLoader(dataset, 4, collate_fn=list, cache=False, seed=0, **options)
    list(loader)
    dataset.transform = CROP
    return loader


@pytest.fixture
def paths(tmp_path):
    return [save(tmp_path / f"{seed}.jpg", seed=seed) for seed in range(12)]


def test_they_are_learnt_while_decoding_with_no_pass_of_their_own(paths, place):
    dataset = support.files(paths, T.Compose([T.CenterCrop(40), T.ToTensor()]))
    loader = stoker.DataLoader(dataset, 4, cache=False, **place)
    first, second = assert_obeys_rule(loader), assert_obeys_rule(loader)
    assert (first.own_decoder, first.sought, second.own_decoder, second.sought) == (12, 0, 12, 12)
    assert_names(cache_notes(loader), "Seek points", "12 files", "12 decodes")


@settings(max_examples=60)
@given(
    size=st.tuples(st.integers(200, 500), st.integers(250, 700)),
    mode=st.sampled_from(["RGB", "RGB", "L"]),
    restarts=st.sampled_from([{}, {"restart_marker_blocks": 5}, {"restart_marker_rows": 1}]),
    coding=st.fixed_dictionaries(
        {
            "subsampling": st.integers(0, 2),
            "optimize": st.booleans(),
            "quality": st.integers(85, 96),
        }
    ),
)
def test_any_crop_of_any_baseline_file_is_sought_and_exact(
    kernels, tmp_path, size, mode, restarts, coding
):
    path = save(tmp_path / "0.jpg", size, mode=mode, **coding, **restarts)
    # The same file again and again, so that a partial index grows while it is in use.
    loader = stoker.DataLoader(support.files([path] * 16, CROP), 4, cache=False, seed=sum(size))
    counters = assert_obeys_rule(loader)
    assert counters.own_decoder == 16
    assert counters.sought > 0


@needs_real_data
@pytest.mark.parametrize("name", ["410", "411", "440", "restart_3mcu", "rgb_colorspace"])
def test_rarer_kinds_stay_native_beside_files_that_have_points(paths, name):
    rare = [REAL_DATA / "formats" / "made" / f"{name}.jpg"] * 20
    loader = learnt(paths + rare)
    support.assert_native(loader)
    assert counters_of(loader).own_decoder == (12 if name == "rgb_colorspace" else 32)


def test_progressive_files_are_left_to_the_library(tmp_path):
    loader = learnt([save(tmp_path / "0.jpg", progressive=True)])
    counters = assert_obeys_rule(loader)
    assert (counters.core, counters.own_decoder, counters.sought) == (1, 0, 0)


def test_a_changed_file_loses_its_points(paths, place):
    loader = learnt(paths, **place)
    assert assert_obeys_rule(loader).sought == 12
    for seed, path in enumerate(paths[:5], 100):
        save(path, seed=seed)
    assert assert_obeys_rule(loader).sought == 7


def test_they_take_at_most_two_percent_and_thin_out_to_fit_in_memory(tmp_path, memory):
    save(tmp_path / "0.jpg", (600, 900))
    paths = [tmp_path / f"link-{number}.jpg" for number in range(60)]
    for path in paths:
        path.symlink_to("0.jpg")
    total, sizes = 60 * paths[0].stat().st_size, []
    for available in (10**10, 2_000_000):
        memory(available)
        loader = learnt(paths)
        assert assert_obeys_rule(loader).sought > 50
        index = seek_file_of(loader)
        assert index.records == 60
        assert index.size <= min(0.02 * total, 0.05 * available)
        sizes.append(index.size)
        del loader, index
    assert sizes[1] < sizes[0]


def test_local_ranks_divide_the_memory(paths, memory, monkeypatch):
    memory(2_000_000)
    assert assert_obeys_rule(learnt(paths)).sought == 12
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "64")
    loader = learnt(paths)
    assert assert_obeys_rule(loader).sought == 0
    assert_names(cache_notes(loader), "Seek points", "memory", "left")


def test_another_process_finds_them_in_the_cache_dir(paths, tmp_path):
    learnt(paths, cache_dir=tmp_path / "cache")
    script = """
        import sys, stoker
        from tests import support
        from torchvision import transforms as T

        dataset = support.files(sys.argv[2:], T.Compose([T.CenterCrop(30), T.ToTensor()]))
        loader = stoker.DataLoader(dataset, 4, cache=False, cache_dir=sys.argv[1])
        print(support.assert_obeys_rule(loader).sought)
    """
    assert support.run_script(script, tmp_path / "cache", *paths) == "12\n"


def test_workers_share_them(paths):
    steps = T.Compose([T.CenterCrop(30), T.ToTensor(), T.Lambda(torch.neg)])
    loader = stoker.DataLoader(support.files(paths, steps), 2, True, num_workers=2, cache=False)
    assert [assert_obeys_rule(loader).sought for _ in range(2)] == [0, 12]


def test_altered_points_are_not_believed(paths, tmp_path):
    loader = learnt(paths, cache_dir=tmp_path / "cache")
    (stored,) = (tmp_path / "cache").iterdir()
    np.memmap(stored, np.uint8, "r+")[4096 + 512 :: 37] ^= 4
    assert assert_obeys_rule(loader).sought == 0


def test_files_beyond_the_pixel_budget_use_them(paths):
    dataset = support.files(paths, T.Compose([T.RandomCrop(30), T.ToTensor()]))
    loader = stoker.DataLoader(dataset, 4, cache="1MB", seed=0)
    counters = [assert_obeys_rule(loader) for _ in range(3)][-1]
    assert (counters.cache_hits, counters.sought) == (3, 9)
