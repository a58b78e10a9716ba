"""What users' programs depend on. Add to these lists, but never change or remove an entry."""

import inspect
import re
from operator import attrgetter

import pytest

import stoker
from tests import commands
from tests.support import cifar, run_script

SIGNATURES = {
    "DataLoader": "(dataset, batch_size=1, shuffle=None, sampler=None, batch_sampler=None, "
    "num_workers=0, collate_fn=None, pin_memory=False, drop_last=False, timeout=0, "
    "worker_init_fn=None, multiprocessing_context=None, generator=None, *, prefetch_factor=None, "
    "persistent_workers=False, pin_memory_device='', in_order=True, seed=None, threads=None, "
    "cache='auto', cache_dir=None, device=None, memory_format=torch.contiguous_format, "
    "batch_transform=None, on_error='raise', shard=False)",
    "DataLoader.explain": "(self)",
    "DataLoader.load_state_dict": "(self, state)",
    "DataLoader.peek": "(self)",
    "DataLoader.profile": "(self)",
    "DataLoader.schedule": "(self, epoch=None)",
    "DataLoader.set_epoch": "(self, epoch)",
    "DataLoader.show": "(self, path=None, *, index=None, epochs=None)",
    "DataLoader.skipped": "property",
    "DataLoader.state_dict": "(self)",
    "Images": "(images, targets=None, *, masks=None, classes=None, transform=None, "
    "target_transform=None, mode=None, layout=None, exif=True, bits=None)",
    "Images.from_folder": "(root, *, classes=None, **same)",
    "Images.from_table": "(table, root=None, *, image=None, labels=None, separator=None, "
    "values=None, encoding=None, classes=None, **same)",
    "Images.from_tar": "(shards, *, classes=None, **same)",
    "Images.targets": "property",
    "Images.where": "(self, **columns)",
    "Images.with_transform": "(self, transform)",
    "PerSample": "(transform)",
    "Stream": "(source, *, read=None, shuffle_buffer=0, transform=None)",
    "accelerate.prepare": "(accelerator, loader)",
    "doctor": "(train_loader, val_loader=None)",
    "install": "(*, threads=None, cache=None, cache_dir=None)",
    "seeded": "(seed)",
    "split": "(dataset, fractions, *, seed=0, stratify=True, groups=None)",
    "split_by_class": "(dataset)",
    "stats": "(dataset)",
}
FLAGS = {
    "run": "--cache --cache-dir --quiet --threads",
    "check": "--bits --classes --encoding "
    "--html --image --json --labels --root --separator --values",
    "stats": "--bits --classes --encoding --image --json --labels --root --separator --values",
    "show": "--bits --classes --encoding "
    "--image --images --json --labels --png --root --seed --separator --values",
    "doctor": "--json",
    "bench": "--bits --classes --encoding "
    "--image --images --json --labels --root --rounds --separator --values",
    "cache": "--clear --json",
}


def public_names():
    for name in stoker.__all__:
        value = getattr(stoker, name)
        if inspect.ismodule(value):
            yield from (f"{name}.{member}" for member in value.__all__)
            continue
        if inspect.isclass(value) and issubclass(value, Warning):
            continue
        yield name
        if inspect.isclass(value):
            torchs = next(base for base in value.__mro__ if base.__module__.startswith("torch"))
            # Some of torch's attributes are only named by its arguments.
            added = set(dir(value)) - {*dir(torchs), *inspect.signature(torchs).parameters}
            yield from (f"{name}.{member}" for member in added if not member.startswith("_"))


def signature(value):
    if isinstance(value, property):
        return "property"
    parameters = inspect.signature(value).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_the_public_names_and_signatures_are_these():
    assert {name: signature(attrgetter(name)(stoker)) for name in public_names()} == SIGNATURES


def test_every_warning_has_a_public_class():
    with pytest.warns(stoker.StokerWarning, match="shard.*no effect"):
        list(stoker.DataLoader(range(2), sampler=[0], shard=True))
    assert "StokerWarning" in stoker.__all__


@pytest.mark.parametrize(
    ("make", "members"),
    [
        (lambda: stoker.DataLoader(cifar()).explain(), {"native"}),
        (lambda: stoker.stats(cifar()), {"mean", "std", "class_counts"}),
        (lambda: stoker.split(cifar(), [1])[0], {"with_transform", "classes", "targets"}),
    ],
    ids=["explain", "stats", "split"],
)
def test_results_keep_their_members(make, members):
    assert members <= set(dir(make()))


def test_the_commands_and_their_flags_are_these():
    def listed(pattern, *command):
        return re.findall(pattern, commands.stoker(*command, "--help").out, re.MULTILINE)

    found = {
        name: " ".join(sorted(listed(r"^  (--[\w-]+)", name))) for name in listed(r"^    (\w+)  ")
    }
    assert found == FLAGS


def test_importing_stoker_and_loading_batches_imports_no_tool():
    script = """
    import sys, stoker
    list(stoker.DataLoader(range(4), 2))
    print([name for name in sys.modules if name.startswith("stoker.tools")])
    """
    assert run_script(script) == "[]\n"
