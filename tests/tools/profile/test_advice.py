"""Real loaders, with made-up times in the place of the measured ones."""

from dataclasses import replace

import pytest
from PIL import Image
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.runtime.waits import Waits
from stoker.tools.profile import advice as advising
from stoker.tools.profile.costs import Cost, Phase, Resource
from stoker.tools.profile.measure import Pace
from stoker.tools.profile.python_steps import DefaultCollate, ForcingCall, RecordedCaching
from tests.messages import assert_names
from tests.support import ROOT, Noisy, assert_obeys_rule, cifar, settle
from tests.tools.profile.helpers import breakdown_of, jpegs, made_up, python

DECODE = Cost(Phase.DECODE, "decode", Resource.NATIVE, 1e-3)
CACHED = Cost(Phase.LOOKUP, "cache", Resource.NATIVE, 1e-4)


def advise(measured):
    """Also checks that any change names a page and a heading that the manual has."""
    advice = advising.advise(measured)
    if advice.code not in ("nothing", "keeps-up", "cache-filling", "more-cpus"):
        page, _, heading = advice.page.partition("#")
        text = (ROOT / "docs" / page).read_text().lower()
        assert f"#-{heading}" in text.replace(" ", "-")
    return advice


def assert_advises(advice, code, *facts):
    assert advice.code == code
    assert_names(advice.change, *facts)


def followed(advice, dataset):
    return stoker.DataLoader(dataset, 4, **advice.arguments)


def test_a_loop_that_hardly_waits_needs_nothing():
    waits = Waits(101, first=0.1, later=0.2, began=0, ended=10)
    advice = advise(made_up(stoker.DataLoader(Noisy()), python(Phase.STEP, "f", 9), waits=waits))
    assert (advice.code, advice.arguments) == ("nothing", {})


def test_a_slow_start_asks_for_persistent_workers():
    waits = Waits(101, first=3, later=0.2, began=0, ended=10)
    for is_persistent, code in ((False, "persistent-workers"), (True, "nothing")):
        loader = stoker.DataLoader(Noisy(), num_workers=2, persistent_workers=is_persistent)
        assert advise(made_up(loader, python(Phase.STEP, "f", 9), waits=waits)).code == code


def test_python_steps_get_workers_until_the_cpus_are_used_up():
    costs = python(Phase.STEP, "blur", 9), python(Phase.REST, "rest of __getitem__", 1)
    advice = advise(made_up(stoker.DataLoader(Noisy()), *costs))
    loader = followed(advice, Noisy())
    assert loader.num_workers == 4
    assert_advises(advise(made_up(loader, *costs)), "replace-step", "blur")
    assert advise(made_up(loader, costs[1])).code == "own-code"


def test_workers_are_not_advised_where_the_transfer_would_cost_more():
    advice = advise(made_up(stoker.DataLoader(Noisy()), python(Phase.STEP, "f", 0.01)))
    assert advice.code != "workers"


def test_an_iterable_is_warned_that_workers_repeat_it():
    class Items(data.IterableDataset):
        def __iter__(self):
            return iter(())

    for dataset, is_warned in ((Items(), True), (stoker.Stream(range(9), transform=abs), False)):
        advice = advise(made_up(stoker.DataLoader(dataset), python(Phase.STEP, "f", 9)))
        assert (advice.code, "get_worker_info" in advice.basis) == ("workers", is_warned)


def test_images_comes_before_workers_unless_files_are_not_the_trouble():
    loader = stoker.DataLoader(Noisy())
    costs = python(Phase.DECODE, "decode", 3), python(Phase.INLINE, "Image.resize", 2)
    assert advise(made_up(loader, *costs, suits_images=True)).code == "images"
    slow = python(Phase.STEP, "mine", 50)
    assert advise(made_up(loader, *costs, slow, suits_images=True)).code == "workers"


def test_images_is_not_credited_with_the_datasets_own_work():
    costs = python(Phase.DECODE, "decode", 1), python(Phase.REST, "rest of __getitem__", 9)
    loader = stoker.DataLoader(Noisy(), num_workers=4)
    assert advise(made_up(loader, *costs, suits_images=True)).code == "own-code"


def test_images_comes_first_on_many_cpus_but_not_before_a_slower_collate_fn():
    costs = python(Phase.DECODE, "decode", 8), python(Phase.REST, "rest of __getitem__", 1)
    loader = stoker.DataLoader(Noisy(), threads=64)
    assert advise(replace(made_up(loader, *costs, suits_images=True), cpus=64)).code == "images"
    slow, plain = python(Phase.COLLATE, "collate_fn=f", 19), DefaultCollate(1e-4, True)
    loader = stoker.DataLoader(Noisy(), num_workers=4)
    advice = advise(made_up(loader, *costs, slow, suits_images=True, default_collate=plain))
    assert_advises(advice, "collate", "remove", "collate_fn=f")


def recorded(name, milliseconds):
    return replace(python(Phase.STEP, name, milliseconds), is_recorded=True)


PIXELS = python(Phase.RECORDED, "pixels of recorded calls", 0.6)
OF_JPEGS = {"suits_images": True, "caching": RecordedCaching(1, [], 0)}


def test_images_is_not_advised_for_jpegs_that_it_would_only_record_too():
    loader, opening = stoker.DataLoader(Noisy(), num_workers=4), python(Phase.OPEN, "open", 0.3)
    for name, code in (("RandomResizedCrop(8x8)", "images"), ("TheirCrop", "more-cpus")):
        costs = opening, recorded(name, 0.1), recorded("ToTensor + Normalize", 0.01), PIXELS
        assert advise(made_up(loader, *costs, **OF_JPEGS)).code == code


def test_a_librarys_step_is_not_to_be_replaced_once_it_is_recorded():
    loader, step = stoker.DataLoader(Noisy(), num_workers=4), recorded("ColorJitter", 1)
    assert advise(made_up(loader, step, PIXELS)).code == "more-cpus"
    assert advise(made_up(loader, replace(step, is_recorded=False), PIXELS)).code == "replace-step"


@pytest.mark.parametrize(
    ("is_large", "milliseconds", "code"),
    [(True, 0.01, "real-pixels"), (False, 3, "real-pixels"), (False, 0.01, "more-cpus")],
)
def test_the_line_that_needs_real_pixels_is_named_where_changing_it_gains(
    is_large, milliseconds, code
):
    costs = python(Phase.STEP, "f", milliseconds), python(Phase.FORCED, "real pixels for f", 2)
    calls = {"real pixels for f": ForcingCall("ImageDraw.Draw at a.py:7", is_large)}
    advice = advise(made_up(stoker.DataLoader(Noisy(), num_workers=4), *costs, forcing_calls=calls))
    assert (advice.code, "a.py:7" in advice.change) == (code, code == "real-pixels")


def test_the_advised_cache_holds_the_pixels_of_all_recorded_calls(photo_root):
    def load(path):
        return transforms.ToTensor()(Image.open(path).resize((200, 200)))

    dataset = jpegs(photo_root, load)
    caching = breakdown_of(stoker.DataLoader(dataset, 4, cache=False)).caching
    times = {"cached": [PIXELS.scaled(0.1)], "caching": caching}
    loader = stoker.DataLoader(dataset, num_workers=4, cache=False)
    loader = followed(advise(made_up(loader, PIXELS, **times)), dataset)
    list(loader)
    assert assert_obeys_rule(loader).cache_hits == 20
    loader.num_workers = 4
    assert advise(made_up(loader, PIXELS, **times)).code == "cache-filling"


def test_where_images_cannot_help_the_files_are_resized_once():
    costs = python(Phase.DECODE, "decode", 6), python(Phase.INLINE, "Image.resize", 3)
    assert advise(made_up(stoker.DataLoader(Noisy(), num_workers=4), *costs)).code == "shrink"


def test_whether_the_loader_keeps_up_goes_by_its_measured_speed():
    loader = stoker.DataLoader(cifar(transforms.ToTensor()))
    found = made_up(loader, DECODE, waits=Waits(101, first=0, later=2, began=0, ended=2.26))
    for seconds, code in ((0.002, "keeps-up"), (0.02, "more-cpus")):
        assert advise(replace(found, pace=Pace(0, seconds, 0))).code == code


def test_the_advised_cache_holds_every_image(photos):
    settle()
    advice = advise(made_up(stoker.DataLoader(photos, cache=False), DECODE, cached=[CACHED]))
    loader = followed(advice, photos)
    assert advise(made_up(loader, DECODE, cached=[CACHED])).code == "cache-filling"
    list(loader)
    assert assert_obeys_rule(loader).cache_hits == len(photos)
    assert advise(made_up(loader, CACHED, hit_share=1)).code == "more-cpus"


def test_what_does_not_fit_in_memory_goes_to_a_disk(photos, monkeypatch):
    monkeypatch.setattr("stoker.system.resources.available_memory", lambda: 10_000)
    advice = advise(made_up(stoker.DataLoader(photos), DECODE, cached=[CACHED]))
    assert advice.arguments.keys() == {"cache", "cache_dir"}


def test_idle_cpus_get_threads():
    loader = stoker.DataLoader(cifar(transforms.ToTensor()), threads=1)
    assert followed(advise(made_up(loader, DECODE)), loader.dataset).threads == 4


def test_slow_storage_gets_more_readers_or_a_local_copy():
    read = python(Phase.READ, "read", 200)
    advice = advise(made_up(stoker.DataLoader(Noisy(), num_workers=4), read))
    assert (advice.code, followed(advice, Noisy()).num_workers) == ("storage", 16)
    native = stoker.DataLoader(cifar(transforms.ToTensor()))
    in_core, fetched = (replace(read, resource=r) for r in (Resource.NATIVE, Resource.FETCH))
    assert advise(made_up(native, in_core, DECODE)).arguments == {"threads": 16}
    assert advise(made_up(native, fetched, DECODE)).arguments.keys() == {"cache_dir"}


def test_code_that_waits_gets_more_workers_than_cpus_and_code_that_computes_does_not():
    loader = stoker.DataLoader(Noisy(), num_workers=4)
    advice = advise(made_up(loader, python(Phase.REST, "rest of __getitem__", 20, waiting=18)))
    assert (advice.code, followed(advice, Noisy()).num_workers) == ("waiting", 16)
    assert advise(made_up(loader, python(Phase.REST, "rest of __getitem__", 20))).code == "own-code"


def test_work_on_the_loops_thread_is_named_because_no_worker_can_take_it():
    loader = stoker.DataLoader(Noisy(), num_workers=4)
    codes = {
        Phase.SAMPLER: "own-code",
        Phase.SOURCE: "stream-source",
        Phase.BATCH_TRANSFORM: "batch-transform",
    }
    for phase, code in codes.items():
        assert advise(made_up(loader, Cost(phase, "f", Resource.LOOP, 0.02, 0.018))).code == code


def test_moving_a_step_makes_those_it_passes_native():
    steps = [transforms.Lambda(lambda x: x), transforms.RandomResizedCrop(8), transforms.ToTensor()]
    dataset = cifar(transforms.Compose(steps))
    loader = stoker.DataLoader(dataset, num_workers=4)
    advice = advise(made_up(loader, python(Phase.STEP, "RandomResizedCrop(8x8)", 5), DECODE))
    assert_advises(advice, "move-step", "Lambda(<lambda>)", "after", "RandomResizedCrop(8x8)")
    steps.insert(1, steps.pop(0))
    assert [step.name for step in made_up(loader).plan.leaves[0].python_steps] == [
        "Lambda(<lambda>)",
        "ToTensor",
    ]


@pytest.mark.parametrize(("is_same", "verb"), [(True, "remove"), (False, "speed up")])
def test_a_slow_collate_fn_is_named(is_same, verb):
    loader = stoker.DataLoader(Noisy(), num_workers=4)
    cost = python(Phase.COLLATE, "collate_fn=f", 9)
    advice = advise(made_up(loader, cost, default_collate=DefaultCollate(1e-4, is_same)))
    assert_advises(advice, "collate", verb, "collate_fn=f")
