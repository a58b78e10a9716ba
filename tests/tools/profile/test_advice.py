"""Real loaders, with made-up times in the place of the measured ones."""

from dataclasses import replace

import pytest
from torch.utils import data
from torchvision import datasets, transforms

import stoker
from stoker.cache.settings import CacheSettings
from stoker.runtime.waits import Waits
from stoker.tools.profile.advice import advise
from stoker.tools.profile.breakdown import Breakdown
from stoker.tools.profile.collating import PlainCollate
from stoker.tools.profile.costs import Cost, Kind, Lane
from stoker.tools.profile.findings import Findings
from stoker.tools.profile.pace import Pace
from stoker.tools.profile.profile import Profile
from stoker.tools.profile.replacement import Replacement
from tests.internals import cache_of
from tests.support import Noisy, assert_obeys_rule, cifar, settle

DECODE = Cost(Kind.DECODE, "decode", Lane.NATIVE, 1e-3)
CACHED = Cost(Kind.LOOKUP, "cache", Lane.NATIVE, 1e-4)


def python(kind, name, milliseconds):
    return Cost(kind, name, Lane.PYTHON, milliseconds / 1000)


def findings(loader, *costs, cached=None, waits=None, **more):
    plan = loader._plan()
    loader._stores(plan)
    steps = Breakdown(list(costs), cached or list(costs), 10, **more)
    settings = CacheSettings.of(loader.cache, loader.cache_dir)
    caching = cache_of(loader)
    return Findings(plan, steps, None, waits, 4, caching, settings, loader.persistent_workers)


def followed(advice, dataset):
    line = advice.lines[-1].replace("...", "dataset, 4")
    return eval(line, {"stoker": stoker, "dataset": dataset})


def test_a_loop_that_hardly_waits_needs_nothing():
    waits = Waits(101, first=0.1, later=0.2, began=0, ended=10)
    advice = advise(findings(stoker.DataLoader(Noisy()), python(Kind.STEP, "f", 9), waits=waits))
    assert (advice.change, advice.lines) == ("nothing, since the loop hardly waits", ())


def test_a_slow_start_asks_for_persistent_workers():
    waits = Waits(101, first=3, later=0.2, began=0, ended=10)
    for is_persistent, code in ((False, "persistent-workers"), (True, "nothing")):
        loader = stoker.DataLoader(Noisy(), num_workers=2, persistent_workers=is_persistent)
        assert advise(findings(loader, python(Kind.STEP, "f", 9), waits=waits)).code == code


def test_python_steps_get_workers_until_the_cpus_are_used_up():
    costs = python(Kind.STEP, "blur", 9), python(Kind.REST, "rest of __getitem__", 1)
    advice = advise(findings(stoker.DataLoader(Noisy()), *costs))
    loader = followed(advice, Noisy())
    assert loader.num_workers == 4
    assert advise(findings(loader, *costs)).change == "replace blur"
    assert advise(findings(loader, costs[1])).code == "own-code"


def test_workers_are_not_advised_where_the_trip_would_cost_more():
    assert (
        advise(findings(stoker.DataLoader(Noisy()), python(Kind.STEP, "f", 0.01))).code != "workers"
    )


def test_an_iterable_is_warned_that_workers_repeat_it():
    class Items(data.IterableDataset):
        def __iter__(self):
            return iter(())

    for dataset, is_warned in ((Items(), True), (stoker.Stream(range(9), transform=abs), False)):
        advice = advise(findings(stoker.DataLoader(dataset), python(Kind.STEP, "f", 9)))
        assert (advice.code, "get_worker_info" in advice.basis) == ("workers", is_warned)


def test_images_comes_before_workers_unless_files_are_not_the_trouble():
    loader, found = stoker.DataLoader(Noisy()), Replacement(("the line",), ())
    costs = python(Kind.DECODE, "decode", 3), python(Kind.INLINE, "Image.resize", 2)
    assert advise(findings(loader, *costs, replacement=found)).lines == ("the line",)
    slow = python(Kind.STEP, "mine", 50)
    assert advise(findings(loader, *costs, slow, replacement=found)).code == "workers"


def test_images_comes_first_on_many_cpus_but_not_before_a_slower_collate_fn():
    costs = python(Kind.DECODE, "decode", 8), python(Kind.REST, "rest of __getitem__", 1)
    loader, found = stoker.DataLoader(Noisy(), threads=64), Replacement(("the line",), ())
    assert advise(replace(findings(loader, *costs, replacement=found), cpus=64)).code == "images"
    slow, plain = python(Kind.COLLATE, "collate_fn=f", 19), PlainCollate(1e-4, True)
    loader = stoker.DataLoader(Noisy(), num_workers=4)
    advice = advise(findings(loader, *costs, slow, replacement=found, plain_collate=plain))
    assert advice.change == "remove collate_fn=f"


def test_where_images_cannot_help_the_files_are_resized_once():
    costs = python(Kind.DECODE, "decode", 6), python(Kind.INLINE, "Image.resize", 3)
    assert advise(findings(stoker.DataLoader(Noisy(), num_workers=4), *costs)).code == "shrink"


def test_whether_the_loader_keeps_up_goes_by_its_measured_speed():
    loader = stoker.DataLoader(cifar(transforms.ToTensor()))
    found = findings(loader, DECODE, waits=Waits(101, first=0, later=2, began=0, ended=2.26))
    for seconds, code in ((0.002, "keeps-up"), (0.02, "more-cpus")):
        assert advise(replace(found, pace=Pace(0, seconds, 0))).code == code


def test_the_advised_cache_holds_every_image(photos):
    settle()
    advice = advise(findings(stoker.DataLoader(photos, cache=False), DECODE, cached=[CACHED]))
    loader = followed(advice, photos)
    assert advise(findings(loader, DECODE, cached=[CACHED])).code == "cache-filling"
    list(loader)
    assert assert_obeys_rule(loader).recalled == len(photos)
    assert advise(findings(loader, CACHED, hit_share=1)).code == "more-cpus"


def test_what_does_not_fit_in_memory_goes_to_a_disk(photos, monkeypatch):
    monkeypatch.setattr("stoker.system.available_memory", lambda: 10_000)
    advice = advise(findings(stoker.DataLoader(photos), DECODE, cached=[CACHED]))
    assert "cache_dir=" in advice.lines[0]


def test_idle_cpus_get_threads():
    loader = stoker.DataLoader(cifar(transforms.ToTensor()), threads=1)
    assert followed(advise(findings(loader, DECODE)), loader.dataset).threads == 4


def test_slow_storage_gets_more_readers_or_a_local_copy():
    read = python(Kind.READ, "read", 200)
    advice = advise(findings(stoker.DataLoader(Noisy(), num_workers=4), read))
    assert (advice.code, followed(advice, Noisy()).num_workers) == ("storage", 16)
    native = stoker.DataLoader(cifar(transforms.ToTensor()))
    for lane, argument in ((Lane.NATIVE, "threads=16"), (Lane.FETCH, "cache_dir=")):
        assert argument in advise(findings(native, replace(read, lane=lane), DECODE)).lines[0]


def test_moving_a_step_makes_those_it_passes_native(photo_root):
    steps = [transforms.Lambda(lambda x: x), transforms.RandomResizedCrop(8), transforms.ToTensor()]
    dataset = datasets.ImageFolder(photo_root, transforms.Compose(steps))
    loader = stoker.DataLoader(dataset, num_workers=4)
    advice = advise(findings(loader, python(Kind.STEP, "RandomResizedCrop(8x8)", 5), DECODE))
    exec("\n".join(advice.lines), {"loader": loader})
    assert [step.name for step in loader._plan().routes[0].tail] == ["Lambda(<lambda>)", "ToTensor"]


@pytest.mark.parametrize(("is_same", "verb"), [(True, "remove"), (False, "speed up")])
def test_a_slow_collate_fn_is_named(is_same, verb):
    loader, cost = (
        stoker.DataLoader(Noisy(), num_workers=4),
        python(Kind.COLLATE, "collate_fn=f", 9),
    )
    advice = advise(findings(loader, cost, plain_collate=PlainCollate(1e-4, is_same)))
    assert advice.change == f"{verb} collate_fn=f"


def test_it_prints_as_a_table_with_one_change():
    costs = python(Kind.DECODE, "decode", 1.5), python(Kind.STEP, "blur", 0.5)
    lines = repr(Profile(findings(stoker.DataLoader(Noisy()), *costs))).splitlines()
    assert lines[:4] == [
        "step    runs    us/image  share",
        "decode  python     1,500    75%  ###############",
        "blur    python       500    25%  #####",
        "total              2,000",
    ]
    assert "By these times, the loader alone would give 500 images a second." in lines
    assert "What to change: use more workers." in lines
