import random

import numpy as np
import pytest
import torch

import stoker
from stoker.rng.generators import PrivateStream
from tests.rng.global_generators import seed_all


def draw_from_all():
    return torch.randn(()).item(), random.gauss(0, 1), np.random.normal(), np.random.rand()


@pytest.mark.parametrize("earlier_draws", [0, 1, 2, 700])
def test_seeded_restores_everything_including_spare_normal_values(earlier_draws):
    def after(interruption):
        seed_all(1)
        for _ in range(earlier_draws):
            draw_from_all()
        interruption()
        return [draw_from_all() for _ in range(3)]

    def interrupt():
        with stoker.seeded(5):
            draw_from_all()

    assert after(interrupt) == after(lambda: None)


def test_seeded_restores_after_an_exception():
    before = torch.get_rng_state()
    with pytest.raises(ZeroDivisionError), stoker.seeded(5):
        _ = torch.rand(1).item() / 0
    assert torch.equal(torch.get_rng_state(), before)


def test_seeded_works_with_another_bit_generator_behind_numpy():
    original = np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(np.random.PCG64(1))
        with stoker.seeded(5):
            np.random.rand()
        assert np.random.rand() == np.random.RandomState(np.random.PCG64(1)).rand()
    finally:
        np.random.set_bit_generator(original)


def test_torch_gets_the_seed_itself_and_numpy_another_stream():
    with stoker.seeded(9):
        words, from_numpy = torch.randint(2**16, (4,)), np.random.randint(2**16, size=4)
    assert torch.equal(
        words, torch.randint(2**16, (4,), generator=torch.Generator().manual_seed(9))
    )
    assert words.tolist() != from_numpy.tolist()


@pytest.mark.parametrize(
    ("seed", "error"), [(-1, ValueError), (2**64, ValueError), (1.5, TypeError)]
)
def test_seeded_refuses_what_is_no_seed(seed, error):
    with pytest.raises(error), stoker.seeded(seed):
        pass


def test_a_private_stream_goes_on_where_it_paused():
    stream, drawn = PrivateStream(4), []
    for _ in range(3):
        with stream.active():
            drawn.append(draw_from_all())
        draw_from_all()
    with stoker.seeded(4):
        assert drawn == [draw_from_all() for _ in range(3)]
