"""States that are copied into the generators equal those that the public calls give."""

import gc
import random
import sys
import threading
import types
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from stoker import _core
from stoker.rng import generators, layouts, numpy_state, python_state, unseeded
from stoker.rng.generators import Library, RngSnapshot, has_drawn, seed_batch
from stoker.rng.sample_seeder import SampleSeeder
from stoker.rng.seeds import library_seeds
from tests.rng.global_generators import generator_states
from tests.support import assert_same, noise

SEEDS = [0, 1, 2**31, 2**32 - 1, 1, *np.random.default_rng(0).integers(2**32, size=200).tolist()]
PIXELS = noise(32, 32, 3)


def draw_normals():
    """Leaves a spare value in each library.

    torch may keep one for each precision or one for both, so only some seeds draw in both.
    """
    dtypes = (torch.float64, torch.float32)[: 1 + torch.initial_seed() % 2]
    from_torch = [torch.randn((), dtype=dtype).item() for dtype in dtypes]
    return from_torch, random.gauss(0, 1), np.random.normal()


def publicly(seed, observe):
    python_seed, numpy_seed = library_seeds(seed)
    torch.default_generator.manual_seed(seed)
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    return observe()


def observe_all():
    return generator_states(), torch.initial_seed(), draw_normals()


def each(seeds):
    with RngSnapshot():
        yield from SampleSeeder().each(seeds, seeds)


def assert_as_public_calls(observe, seeds=SEEDS):
    with RngSnapshot():
        expected = [publicly(seed, observe) for seed in seeds]
    assert [observe() for _ in each(seeds)] == expected


@pytest.fixture
def public_calls(monkeypatch):
    """Counts the samples that were not seeded by copying."""
    spy = mock.Mock(wraps=library_seeds)
    monkeypatch.setattr(generators, "library_seeds", spy)
    return spy


@pytest.fixture
def numpy_bits():
    original = np.random.get_bit_generator()
    yield
    np.random.set_bit_generator(original)


@pytest.mark.parametrize("count", [1, 32, 33, len(SEEDS)])
def test_copied_states_equal_those_of_the_public_calls(kernels, public_calls, count):
    assert_as_public_calls(observe_all, SEEDS[:count])
    assert public_calls.call_count == 0


@pytest.mark.parametrize("probe", ["python_offset", "numpy_offsets", "torch_offsets"])
def test_an_unknown_layout_falls_back_to_the_public_calls(monkeypatch, public_calls, probe):
    caches = python_state.global_memory, numpy_state._memory_of
    monkeypatch.setattr(layouts, probe, lambda: None)
    try:
        for cache in caches:
            cache.cache_clear()
        draw_normals()
        before = generator_states()
        assert_as_public_calls(observe_all, SEEDS[:8])
        assert generator_states() == before
    finally:
        for cache in caches:
            cache.cache_clear()
    assert public_calls.call_count == 8


def test_a_probe_refuses_a_generator_whose_state_is_elsewhere(monkeypatch):
    class Reversed(random.Random):
        def getstate(self):
            version, numbers, spare = super().getstate()
            return version, numbers[::-1], spare

    monkeypatch.setattr(layouts, "random", types.SimpleNamespace(Random=Reversed))
    assert layouts.python_offset.__wrapped__() is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_torchs_bytes_cover_a_spare_value_even_if_no_padding_changes(dtype):
    """Draws leave arbitrary bytes beside a spare value, which the probe must not depend on."""
    real, made = torch.Tensor.normal_, []

    def draw_without_garbage(tensor, generator):
        before = generator.get_state()
        real(tensor, generator=torch.default_generator.set_state(before))
        # Setting a state writes the values and their flags, but not the bytes between them.
        made.append(generator.set_state(torch.get_rng_state()))

    with RngSnapshot(), mock.patch.object(torch.Tensor, "normal_", draw_without_garbage):
        offsets = layouts.torch_offsets.__wrapped__()
    assert made
    generator = torch.Generator().manual_seed(1)
    memory = layouts.torch_memory(generator, offsets.seed, offsets.end)
    seeded, state = memory.copy(), generator.get_state()
    torch.randn(1, dtype=dtype, generator=generator)
    memory[:] = seeded
    assert torch.equal(generator.get_state(), state)


def test_the_core_writes_nowhere_outside_an_object():
    writer = SampleSeeder()._current_writer()
    for place in (object(), 16), (random.Random(0), 0), (random.Random(0), 2**40):
        with pytest.raises(ValueError, match="object's own"):
            writer.add_python(place, [])
    with pytest.raises(IndexError):
        writer.write(0)


@pytest.mark.parametrize("kind", [np.random.MT19937, np.random.PCG64])
def test_numpys_bit_generator_may_be_replaced_during_a_batch(numpy_bits, public_calls, kind):
    seeder, seeds, found = SampleSeeder(), SEEDS[5:10], []
    for _ in range(2):
        for seed in seeder.each(seeds, seeds):
            found.append(np.random.random())
            if len(found) == 1:
                np.random.set_bit_generator(kind(seed))
    unseeded.set_scope(None)
    assert found[1:] == [publicly(seed, np.random.random) for seed in seeds[1:] + seeds]
    assert public_calls.call_count == (4 if kind is np.random.MT19937 else 9)


def test_no_spare_normal_value_outlives_a_seed_with_another_bit_generator(numpy_bits):
    np.random.set_bit_generator(np.random.PCG64(0))
    draws = []
    with RngSnapshot():
        for _ in range(2):
            generators.reseed(5)
            draws.append(np.random.standard_normal())
    assert len(set(draws)) == 1


def test_nothing_is_copied_while_another_thread_holds_numpys_lock():
    writer, written = SampleSeeder()._current_writer(), []
    writer.assign([1])
    before = generator_states()
    with np.random.get_bit_generator().lock:
        thread = threading.Thread(target=lambda: written.append(writer.write(0)))
        thread.start()
        thread.join()
    assert written == [False]
    assert generator_states() == before


def test_saved_states_keep_their_digests():
    with stoker.seeded(3):
        draw_normals()
        expected = np.array(random.getstate()[1], np.uint32).tobytes()
        assert RngSnapshot().digest(Library.PYTHON) == generators.digest_of(expected)


def test_a_snapshot_keeps_the_seed_of_the_sample_that_took_it():
    snapshots = [RngSnapshot() for _ in each(SEEDS[:5])]
    with RngSnapshot():
        for snapshot, seed in zip(snapshots, SEEDS, strict=False):
            snapshot.restore()
            assert unseeded.current.seed == seed


def test_a_module_that_a_sample_imports_is_hooked_for_the_next(monkeypatch):
    monkeypatch.setattr(unseeded, "_unhooked", {"late.steps": "Step"})
    monkeypatch.setitem(sys.modules, "albumentations", sys.modules.get("albumentations", sys))
    step = type("Step", (), {"set_random_seed": lambda self, seed: None})
    hooked = []
    for _ in each(SEEDS[:4]):
        hooked.append(hasattr(step, "py_random"))
        if len(hooked) == 2:
            monkeypatch.setitem(sys.modules, "late.steps", types.SimpleNamespace(Step=step))
    assert hooked == [False, False, True, True]


@pytest.mark.parametrize("number", [0, 1, 2**32 - 1])
def test_a_pipelines_generator_is_seeded_in_place_as_a_new_one_would_be(A, kernels, number):
    step, used = A.HorizontalFlip(), []
    unseeded.number_step(step, number)
    for seed in each(SEEDS):
        assert step.py_random.getstate() == random.Random(number << 64 | seed).getstate()
        step.py_random.gauss(0, 1)
        used.append(step.py_random)
    assert len(set(used[1:])) == 1
    assert step.py_random is vars(step)["py_random"]


def test_a_dead_step_leaves_no_number_for_the_next_object_at_its_address(A):
    step = A.HorizontalFlip()
    key = id(step)
    unseeded.number_step(step, 1)
    with stoker.seeded(1):
        step.py_random.random()
        del step
        gc.collect()
        assert key not in unseeded._step_numbers | unseeded._step_randoms


class Varied(data.Dataset):
    """Samples draw from different generators, so that each follows every other kind."""

    def __init__(self, A, owned):
        self.pipelines = [A.Compose([A.RandomCrop(8, 8), A.HorizontalFlip()]) for _ in range(6)]
        self.choice = A.Compose([A.OneOf([A.HorizontalFlip(), A.VerticalFlip()], p=1)])
        self.owned = np.random.default_rng(1) if owned else None

    def __len__(self):
        return 120

    def crop(self, number=0):
        return self.pipelines[number](image=PIXELS)["image"].tobytes()

    def nested(self):
        before = self.crop()
        with stoker.seeded(5):
            inside = self.crop()
        return before, inside, self.crop()

    def reseeded(self):
        before = self.crop()
        self.pipelines[0].set_random_seed(7)
        return before, self.crop()

    def __getitem__(self, index):
        ways = [
            lambda: None,
            draw_normals,
            self.crop,
            lambda: self.crop(index % 6),
            lambda: self.choice(image=PIXELS)["image"].tobytes(),
            lambda: (np.random.default_rng().random(), random.Random().random()),
            lambda: self.owned and self.owned.random(),
            self.nested,
            self.reseeded,
        ]
        return repr(random.choice(ways)())


@pytest.mark.parametrize("owned", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_gives_what_seeded_gives(A, public_calls, owned, workers):
    dataset = Varied(A, owned)
    loader = stoker.DataLoader(dataset, 40, num_workers=workers, seed=2)
    found = [sample for batch in loader for sample in batch]
    assert public_calls.call_count < 40
    expected = []
    for index, seed in (draw for draws in loader.schedule(0) for draw in draws):
        with stoker.seeded(seed):
            expected.append(dataset[index])
    assert_same(found, expected)


def test_the_lookup_passes_on_what_it_lacks_and_any_error():
    known = object()
    look_up = _core.make_lookup({id(known): "known"}, lambda item: 1 / item)
    assert (look_up(known), look_up(2)) == ("known", 0.5)
    with pytest.raises(ZeroDivisionError):
        look_up(0)


DRAWS = {
    "torch": lambda: torch.rand(1),
    "a whole state of torch": lambda: generators.skip_words(624),
    "torch, seeded again": lambda: torch.default_generator.manual_seed(12345),
    "random": random.random,
    "a whole state of random": lambda: random.getrandbits(32 * 624),
    "numpy": np.random.random,
    "a whole state of numpy": lambda: np.random.random(312),
    "numpy, seeded again": lambda: np.random.seed(12345),
    "unseeded": np.random.default_rng,
}


@pytest.mark.parametrize("kind", DRAWS)
def test_has_drawn_tells_of_each_kind_of_draw(kind):
    for _ in each(SEEDS[:4]):
        assert not has_drawn()
        DRAWS[kind]()
        assert has_drawn()
    with RngSnapshot():
        seed_batch(2**40)
        assert not has_drawn()
        DRAWS[kind]()
        assert has_drawn()


@pytest.mark.parametrize("number", [None, 5])
def test_has_drawn_tells_of_albumentations(A, number):
    step = A.HorizontalFlip()
    unseeded.number_step(step, number)
    for _ in each(SEEDS[:4]):
        assert not has_drawn()
        step(image=PIXELS)
        assert has_drawn()


def test_has_drawn_is_true_when_it_cannot_tell(numpy_bits):
    assert has_drawn()
    with RngSnapshot():
        generators.seed_sample(1, [(random.Random(), 1)])
        assert has_drawn()
    np.random.set_bit_generator(np.random.PCG64(1))
    with stoker.seeded(1):
        assert has_drawn()
