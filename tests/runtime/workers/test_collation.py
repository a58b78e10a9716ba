"""What a worker's collate_fn stacks or fills lies in shared memory, and nobody can tell."""

import threading

import pytest
import torch
from torch.utils import data
from torchvision import tv_tensors

import stoker
from stoker import _core
from tests.shared_memory import locate
from tests.support import assert_same

SHAPE = 2, 3, 128, 96


class Interleaved(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        pixels = torch.rand(128, 96, 3, generator=torch.Generator().manual_seed(index))
        return pixels.permute(2, 0, 1)


def as_images(samples):
    return [tv_tensors.Image(sample) for sample in samples]


def keeping_classes(samples):
    with tv_tensors.set_return_type("TVTensor"):
        return torch.stack(as_images(samples))


def with_default_dtype(_):
    torch.set_default_dtype(torch.float64)
    return torch.ones(SHAPE)


class Counted(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return (
            "stacked"
            if function is torch.stack
            else super().__torch_function__(function, types, args, kwargs)
        )


def on_another_thread(_):
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.zeros(SHAPE)))
    thread.start()
    thread.join()
    return made[0]


def under_a_mode(_):
    with torch.device("meta"):
        return torch.zeros(SHAPE).is_meta


def failure_of(make):
    def collate(samples):
        with pytest.raises((TypeError, RuntimeError)) as caught:
            make(samples)
        return caught.type, str(caught.value)

    return collate


PLACED = {
    "zeros": lambda x: torch.zeros(*SHAPE).add_(x[0]),
    "ones": lambda _: torch.ones(list(SHAPE), dtype=torch.bool, device=torch.device("cpu")),
    "full": lambda _: torch.full(SHAPE, 255),
    "full by keyword": lambda _: torch.full(torch.Size(SHAPE), fill_value=-0.0, dtype=torch.half),
    "empty": lambda x: torch.empty(SHAPE).copy_(x[1]).detach_(),
    "new": lambda x: x[0].new(*SHAPE).fill_(3),
    "new_full": lambda x: tv_tensors.Image(x[0].long()).new_full(SHAPE, 2.5),
    "new_zeros": lambda x: x[0].new_zeros(SHAPE, dtype=torch.uint8),
    "stack": lambda x: torch.stack(x, 0),
    "stack of images": lambda x: torch.stack(as_images(x), dim=0),
    "torch's collation": data.default_collate,
    "torch's collation of images": lambda x: data.default_collate([{"a": i} for i in as_images(x)])[
        "a"
    ],
    "another default dtype": with_default_dtype,
}
LEFT_TO_TORCH = {
    "small": lambda _: (torch.zeros(3), torch.ones(()), torch.zeros(size=SHAPE)),
    "gradients": lambda _: torch.zeros(SHAPE, requires_grad=True),
    "out": lambda _: torch.ones(SHAPE, out=torch.empty(0)),
    "a layout": lambda _: torch.empty(SHAPE, memory_format=torch.channels_last).zero_(),
    "another device": lambda _: torch.zeros(SHAPE, device="meta").device,
    "values": lambda x: x[0].new([300, 300]),
    "mixed dtypes": lambda x: torch.stack([x[0], x[1].double()]),
    "four axes": lambda x: torch.stack(
        [torch.cat([s[None]] * 2).contiguous(memory_format=torch.channels_last) for s in x]
    ),
    "labels": lambda x: data.default_collate([sample[0, 0] for sample in x]),
    "kept classes": keeping_classes,
    "a subclass": lambda x: torch.stack([sample.as_subclass(Counted) for sample in x]),
    "another thread": on_another_thread,
    "a mode": under_a_mode,
    "no value": failure_of(lambda _: torch.full(SHAPE)),
    "a bad value": failure_of(lambda _: torch.full(SHAPE, 300, dtype=torch.int8)),
    "mixed sizes": failure_of(lambda x: torch.stack([x[0], x[1][1:]])),
}


def results_of(kind, makers):
    def collate(samples):
        made = {name: make(samples) for name, make in makers.items()}
        torch.set_default_dtype(torch.float32)
        return made, {name: locate(made[name]) for name in made.keys() & PLACED}

    return list(kind(Interleaved(), 2, num_workers=1, collate_fn=collate))


@pytest.mark.needs("/proc", "memfd")
@pytest.mark.parametrize("makers", [PLACED, LEFT_TO_TORCH], ids=["placed", "left to torch"])
def test_a_collate_fn_gets_what_it_gets_under_torchs_loader(makers):
    ours, theirs = (results_of(kind, makers) for kind in (stoker.DataLoader, data.DataLoader))
    for (made, _), (expected, _) in zip(ours, theirs, strict=True):
        assert_same(made, expected)
        for name, value in expected.items():
            if isinstance(value, torch.Tensor):
                assert made[name].stride() == value.stride(), name
                assert made[name].requires_grad == value.requires_grad, name
    for made, places in ours[1:]:
        assert None not in places.values(), places
        assert {name: locate(made[name]) for name in places} == places


@pytest.mark.needs("fork")
def test_pasting_interleaved_bytes_gives_torchs_result_and_runs_in_the_core(monkeypatch):
    renders, render = [], _core.render
    monkeypatch.setattr(_core, "render", lambda *given: renders.append(render(*given)))

    def collate(samples):
        renders.clear()
        images = [(sample * 255).byte() for sample in samples]
        batch = torch.zeros((6, *SHAPE[1:]), dtype=torch.uint8)
        for row, image in zip(batch, images, strict=False):
            assert row.copy_(image) is row
        batch[2].copy_(images[0].contiguous())
        batch[3].copy_(images[0][:1])
        batch[4].copy_(samples[0] * 9)
        batch[5, :, :100].copy_(images[1][:, :100])
        over_itself = batch[0].view(128, 96, 3).permute(2, 0, 1)
        with pytest.raises(RuntimeError, match="single memory location"):
            batch[0].copy_(over_itself)
        return (batch, batch._version), len(renders)

    kinds = stoker.DataLoader, data.DataLoader
    ours, theirs = (list(k(Interleaved(), 2, num_workers=1, collate_fn=collate)) for k in kinds)
    assert [count for _, count in ours] == [0, 2, 2]
    assert_same([made[0] for made, _ in ours], [made[0] for made, _ in theirs])
    assert all(made[1] >= 6 for made, _ in ours)


def test_torchs_functions_are_its_own_in_the_first_batch_and_outside_a_collate_fn():
    def functions():
        rule = data._utils.collate.default_collate_fn_map[torch.Tensor]
        return [torch.zeros, torch.stack, torch.Tensor.new_full, rule]

    own = functions()

    class Looking(Interleaved):
        def __getitem__(self, index):
            return functions() == own

    def collate(samples):
        return all(samples), functions() == own, torch.zeros(SHAPE)

    batches = list(stoker.DataLoader(Looking(), 2, num_workers=1, collate_fn=collate))
    assert [batch[:2] for batch in batches] == [(True, True), (True, False), (True, False)]


def test_a_collate_fn_that_reuses_its_canvas_cannot_change_a_batch_that_was_sent():
    canvases = []

    def collate(_):
        canvases.append(torch.zeros(SHAPE))
        for canvas in canvases:
            canvas += 1
        return canvases[-1], canvases[len(canvases) // 2]

    batches = list(stoker.DataLoader(Interleaved(), 1, num_workers=1, collate_fn=collate))
    found = [[canvas.unique().tolist() for canvas in batch] for batch in batches]
    assert found == [[[1], [age]] for age in (1, 1, 2, 2, 3, 3)]


@pytest.mark.parametrize("wrap", [tv_tensors.Image, tv_tensors.Mask, torch.as_tensor])
def test_the_default_collation_gives_torchs_class_and_strides(wrap):
    class Wrapped(Interleaved):
        def __getitem__(self, index):
            return wrap(super().__getitem__(index))

    kinds = stoker.DataLoader, data.DataLoader
    assert_same(*(list(kind(Wrapped(), 2, num_workers=1)) for kind in kinds), same_strides=True)
