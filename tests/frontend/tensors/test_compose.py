"""No code but torchvision's own meets a pending tensor, and real ones behave as they always did."""

import io

import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from tests.frontend.pillow.recording import recording
from tests.frontend.tensors.outcomes import assert_invisible
from tests.support import MEAN_AND_STD, jpeg_bytes, noise, picture

SIZE = 80, 100
FILE = jpeg_bytes(picture(*SIZE))
FINISH = v2.ToDtype(torch.float32, True), v2.Normalize(*MEAN_AND_STD)


def photo():
    return Image.open(io.BytesIO(FILE))


def levels(*shape):
    return torch.from_numpy(noise(*shape))


def target(*boxes):
    boxes = tv_tensors.BoundingBoxes(boxes or [[9.0, 8, 70, 60]], format="XYXY", canvas_size=SIZE)
    return {"boxes": boxes, "labels": torch.arange(len(boxes))}


def test_a_run_of_known_steps_decodes_once_and_only_the_crop():
    steps = v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(40), v2.RandomHorizontalFlip(1), *FINISH]
    )
    counters = assert_invisible(lambda: steps(photo(), target()))
    kernels = "v2.resized_crop", "v2.horizontal_flip", "v2.to_dtype", "v2.normalize"
    assert [counters.recorded[name] for name in kernels] == [1] * 4
    assert (counters.own_decoder, counters.forced) == (1, {})


def _subclassed(look):
    class Flip(v2.RandomHorizontalFlip):
        def transform(self, inpt, params):
            return look(inpt)

    return Flip(1)


def _with_hook(look):
    step = v2.Identity()
    step.register_forward_pre_hook(lambda _, inputs: look(inputs[0]) and None)
    return step


def _with_own_method(look):
    step = v2.Resize(50)
    step.make_params = lambda leaves: look(leaves[0]) and {}
    return step


@pytest.mark.parametrize(
    "make_step",
    [
        lambda look: lambda image, target: (look(image), target),
        lambda look: v2.Lambda(look, tv_tensors.Image),
        lambda look: v2.RandomApply([v2.RandomChoice([v2.Lambda(look, tv_tensors.Image)])], 1),
        lambda look: v2.SanitizeBoundingBoxes(labels_getter=lambda pair: look(pair[0]) and None),
        _subclassed,
        _with_hook,
        _with_own_method,
    ],
)
def test_the_users_code_gets_real_pixels(make_step):
    seen = []

    def look(value):
        if isinstance(value, tv_tensors.Image):
            seen.append(value.sum().item())
        return True

    steps = v2.Compose([v2.ToImage(), v2.Resize(SIZE), v2.RandomVerticalFlip(1), make_step(look)])
    assert assert_invisible(lambda: steps(photo(), target())).recorded["v2.vertical_flip"] == 1
    assert seen == [functional.pil_to_tensor(photo()).sum().item()] * 2


@pytest.mark.parametrize("place", [(functional, "resize"), (functional._geometry, "interpolate")])
def test_a_replaced_function_runs(monkeypatch, place):
    original, calls = getattr(*place), []

    def counting(*arguments, **keywords):
        calls.append(arguments[0].sum())
        return original(*arguments, **keywords)

    steps = v2.Compose([v2.ToImage(), v2.Resize(50)])
    with recording():
        monkeypatch.setattr(*place, counting)
        # The step looks its kernel up by the function, which has none under another name.
        monkeypatch.setitem(
            functional._utils._KERNEL_REGISTRY, counting, {tv_tensors.Image: counting}
        )
        steps(photo())
    assert calls == [functional.pil_to_tensor(photo()).sum()]


def test_a_crop_of_a_real_tensor_shares_its_memory_and_nothing_else_does():
    image = levels(3, *SIZE)
    with recording() as counters:
        same = v2.Compose([v2.Resize(SIZE), v2.ToDtype(torch.uint8)])(image)
        part = v2.Compose([v2.RandomResizedCrop(SIZE, (1, 1), (1.25, 1.25)), v2.CenterCrop(9)])(
            image
        )
        turned = v2.Compose([v2.RandomHorizontalFlip(1)] * 2)(image)
    assert counters.recorded["v2.horizontal_flip"] == 2
    assert same is image
    image.zero_()
    assert not part.any()
    assert torch.equal(turned, levels(3, *SIZE))


def test_a_skipped_step_returns_the_very_containers():
    sample = {"image": levels(3, *SIZE), "more": [1]}
    with recording():
        assert v2.Compose([v2.RandomHorizontalFlip(0)])(sample) is sample
        assert v2.Compose([v2.RandomHorizontalFlip(1)])(sample) is not sample


@pytest.mark.parametrize("reshape", [lambda *pair: list(pair), lambda *pair: pair[:1]])
def test_a_step_may_change_how_many_inputs_there_are(reshape):
    steps = v2.Compose([v2.ToImage(), reshape, v2.RandomHorizontalFlip(1)])
    assert assert_invisible(lambda: steps(photo(), target())).recorded["v2.horizontal_flip"] == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_the_contrast_of_an_image_too_large_for_an_exact_sum_is_torchs(channels):
    image = levels(channels, 500, 700) | 0x90
    factors = torch.rand(12, generator=torch.Generator().manual_seed(0)).mul(2).tolist()
    counters = assert_invisible(lambda: [functional.adjust_contrast(image, own) for own in factors])
    assert counters.recorded["v2.adjust_contrast"] >= 11


def test_nearest_picks_torchs_pixels_at_any_size():
    sizes = torch.randint(3, 900, (150, 2), generator=torch.Generator().manual_seed(0)).tolist()
    masks = [(tv_tensors.Mask(levels(64, 64 + width)), [5, new]) for width, new in sizes]
    counters = assert_invisible(lambda: [functional.resize(*pair) for pair in masks])
    assert counters.recorded["v2.resize"] == len(sizes)


@pytest.mark.parametrize("ids", [[0, 255], [-1, 3], [0, 256]])
def test_wide_ids_are_moved_natively_only_if_a_byte_holds_them(ids):
    mask = tv_tensors.Mask(torch.tensor(ids)[(levels(*SIZE) > 99).long()])
    counters = assert_invisible(lambda: v2.Compose([v2.Resize(70)])(mask))
    assert ("v2.resize" in counters.recorded) == (ids == [0, 255])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_the_crop_by_overlap_is_torchvisions(dtype):
    generator = torch.Generator().manual_seed(0)
    corners = torch.rand(30, 2, 2, generator=generator).sort(1).values.view(30, 4) * 80
    step = v2.RandomIoUCrop(trials=6)

    def draw():
        for boxes in corners.to(dtype).split(3):
            yield step.make_params([photo(), target(*boxes.tolist())["boxes"].to(dtype)])

    assert assert_invisible(lambda: list(draw())).recorded["v2.RandomIoUCrop"] == 10


@pytest.mark.parametrize("least", [0.7, 0.7000000001, 0.70001])
def test_an_overlap_at_the_limit_is_judged_in_float32(least):
    step = v2.RandomIoUCrop(1.0, 1.0, sampler_options=[least, 1.0], trials=1)
    boxes = target([0.0, 0, 70, 80])["boxes"]
    counters = assert_invisible(lambda: [step.make_params([photo(), boxes]) for _ in range(8)])
    assert counters.recorded["v2.RandomIoUCrop"] == 8
