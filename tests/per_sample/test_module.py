"""`stoker.PerSample` as its users see it."""

import copy
import io
import pickle
import random
from collections import UserDict
from functools import partial

import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import stoker
from stoker.errors import StokerWarning
from stoker.rng.seeds import batch_seed
from tests import support
from tests.messages import naming
from tests.per_sample import oracle
from tests.per_sample.oracle import assert_equal, batch, by_the_rule, call

LABELS = torch.arange(6)


def recipe():
    moves = [v2.RandomCrop(28, padding=4), v2.RandomHorizontalFlip()]
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*support.MEAN_AND_STD)]
    return v2.Compose([*moves, *floats])


def smooth_steps():
    return [
        v2.RandomResizedCrop(9),
        v2.RandomCrop(8, padding=2, padding_mode="reflect"),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
        v2.RandomGrayscale(0.3),
        v2.RandomAdjustSharpness(1.5),
        v2.RandomRotation(20, InterpolationMode.BILINEAR, fill=0.5),
        v2.GaussianBlur(3),
        v2.RandomErasing(),
        v2.Normalize([0.4], [0.3]),
    ]


def test_random_crop_on_a_batch_draws_for_each_image():
    copies, crop = batch(count=1).repeat(64, 1, 1, 1), v2.RandomCrop(8)
    assert len(crop(copies).unique(dim=0)) == 1
    assert len(call(stoker.PerSample(crop), copies).unique(dim=0)) > 55


def test_the_seeds_are_frozen():
    seen = []
    module = stoker.PerSample(lambda image: seen.append(torch.initial_seed()) or image)
    with pytest.warns(StokerWarning):
        call(module, batch(count=3), seed=0)
    assert seen == [2546248239, 3626093760, 3684848379]


def test_a_call_moves_only_torchs_generator_and_only_by_its_seeds():
    module = stoker.PerSample(v1.Compose([v1.RandomOrder([v1.RandomInvert()] * 2), torch.clone]))
    with stoker.seeded(5), pytest.warns(StokerWarning):
        first, second, after = module(batch()), module(batch()), (torch.rand(1), random.random())
    with stoker.seeded(5):
        torch.randint(2**32, (12,))
        assert after == (torch.rand(1), random.random())
    assert not torch.equal(first, second)
    assert torch.equal(call(module, batch(), seed=5), first)


def test_each_unknown_step_warns_once():
    def halve(image):
        return image // 2

    transform = v2.Compose([halve, v2.RandomCrop(9), v2.RandomPerspective()])
    module = stoker.PerSample(transform)
    with pytest.warns(StokerWarning, match=r"halve \(unknown code\), RandomPerspective") as caught:
        assert_equal(call(module, batch()), by_the_rule(transform, batch()))
    assert len(caught) == 1
    module(batch())  # A second warning would fail the test.


@pytest.mark.parametrize(
    "pack",
    [
        lambda images: [images, LABELS],
        lambda images: (images, LABELS.float().softmax(0).diag()),
        lambda images: {"names": list("abcdef"), "image": images, "label": LABELS},
    ],
)
def test_labels_come_back_unchanged_in_the_same_containers(pack):
    expected = torch.stack(by_the_rule(recipe(), batch()))
    support.assert_same(call(stoker.PerSample(recipe()), pack(batch())), pack(expected))


def test_it_takes_images_and_labels_as_two_arguments_inside_a_compose():
    images, labels = call(v2.Compose([stoker.PerSample(recipe()), v2.Identity()]), batch(), LABELS)
    assert_equal(images, by_the_rule(recipe(), batch()))
    assert labels is LABELS


def test_as_a_batch_transform_it_follows_the_loaders_seed():
    make = partial(stoker.DataLoader, support.cifar(v1.PILToTensor()), 8, seed=3)
    plain, transformed = make(), make(batch_transform=stoker.PerSample(recipe()))
    seeds = [batch_seed(draws[0][1]) for draws in plain.schedule()]
    for ours, (images, labels), seed in zip(transformed, plain, seeds, strict=True):
        support.assert_same(ours, [torch.stack(by_the_rule(recipe(), images, seed)), labels])


def test_marked_masks_move_with_their_images():
    masks = tv_tensors.Mask(batch()[:, 0])
    module = stoker.PerSample(v2.Compose([v2.RandomCrop(20), v2.RandomHorizontalFlip()]))
    with pytest.warns(StokerWarning, match="masks"):
        images, target = call(module, batch(), {"mask": masks, "label": LABELS})
    assert_equal(images, by_the_rule(module.transform, batch()))
    assert type(target["mask"]) is tv_tensors.Mask
    assert torch.equal(target["mask"], images[:, 0])
    assert module(batch()[:0], tv_tensors.Mask(masks[:0]))[1].shape == (0, 20, 20)


BOXES = tv_tensors.BoundingBoxes(torch.ones(6, 4), format="XYXY", canvas_size=(30, 41))


@pytest.mark.parametrize(
    "other",
    [
        torch.zeros(6, 30, 41, dtype=torch.int64),
        torch.zeros(6, 3, 30, 41),
        torch.zeros(6, 9, 4),
        BOXES,
        {"boxes": torch.ones(6, 4)},
        [{"bbox": [1, 2, 3, 4]}] * 6,
        [torch.ones(2, 4)] * 6,
        [tv_tensors.Mask(torch.zeros(6, 30, 41))] * 6,
        UserDict(target=torch.zeros(6, 30, 41)),
    ],
)
def test_what_would_be_left_misaligned_is_an_error_unless_no_pixel_moves(other):
    with pytest.raises(TypeError, match=naming("inputs[1]", "not move")):
        stoker.PerSample(v2.RandomApply([v2.RandomHorizontalFlip()]))(batch(), other)
    colours = v2.RandomApply([v2.ColorJitter(0.5)])
    assert_equal(call(stoker.PerSample(colours), batch(), other)[0], by_the_rule(colours, batch()))


def test_v1_cannot_move_masks():
    with pytest.raises(TypeError, match="(?s)" + naming("inputs[1]", "not move", "v2")):
        stoker.PerSample(v1.RandomCrop(9))(batch(), tv_tensors.Mask(batch()[:, 0]))


def test_four_unnamed_numbers_for_each_image_draw_a_warning_about_boxes():
    module = stoker.PerSample(v2.RandomCrop(9))
    module({"image": batch(), "labels": torch.ones(6, 4)})
    with pytest.warns(StokerWarning, match="boxes"):
        module(batch(), torch.ones(6, 4))


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        (torch.zeros(3, 8, 8), ValueError, r"\[3, 8, 8\].*\n.*images\[:, None\]"),
        (torch.zeros(2, 5, 3, 8, 8), ValueError, r"\[N, C, H, W\]"),
        (torch.zeros(2, 3, 0, 8), ValueError, "no pixels"),
        (Image.new("RGB", (8, 8)), TypeError, "(?s)PIL image.*no PerSample"),
        (support.noise(2, 3, 8, 8), TypeError, "ndarray"),
        ([], TypeError, "nothing"),
    ],
)
def test_anything_but_a_batch_is_a_clear_error(given, kind, message):
    with pytest.raises(kind, match=message):
        stoker.PerSample(recipe())(given)


@pytest.mark.parametrize("transform", [[v2.RandomCrop(8)], v2.RandomInvert, None])
def test_anything_but_a_transform_is_a_clear_error(transform):
    with pytest.raises(TypeError, match="Compose"):
        stoker.PerSample(transform)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_failing_step_keeps_its_error_and_the_generators_are_put_back(device):
    with stoker.seeded(1):
        with pytest.raises(ValueError, match=naming("RandomCrop(99x99)", "image 0", "larger")):
            stoker.PerSample(v2.RandomCrop(99))(batch().to(device))
        assert torch.initial_seed() == 1


def test_results_that_cannot_be_stacked_are_a_clear_error():
    with pytest.raises(RuntimeError, match=r"image 0 .*3x3\dx4\d.*image \d .*3x3\dx4\d"):
        call(stoker.PerSample(v2.RandomApply([v2.Pad(1)])), batch())
    with pytest.raises(TypeError, match="PIL image"):
        stoker.PerSample(v2.ToPILImage())(batch())


def test_a_transform_with_two_views_gives_two_batches():
    def views(image):
        return recipe()(image), recipe()(image)

    with pytest.warns(StokerWarning):
        ours = call(stoker.PerSample(views), batch())
    for view, expected in zip(ours, zip(*by_the_rule(views, batch()), strict=True), strict=True):
        assert_equal(view, expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_batches_of_one_image_and_of_none_are_transformed(dtype):
    module, one = stoker.PerSample(recipe()), batch(dtype, count=1)
    assert_equal(call(module, one), by_the_rule(recipe(), one))
    empty = module(one[:0])
    assert (empty.shape, empty.dtype) == ((0, 3, 28, 28), torch.float32)


@pytest.mark.filterwarnings("ignore::stoker.errors.StokerWarning")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("as_on_device", [False, True])
def test_the_input_is_neither_changed_nor_shared(dtype, as_on_device):
    steps = [v2.RandomErasing(1, inplace=True), torch.Tensor.zero_, v2.Identity(), v2.ToImage()]
    steps += [v2.CenterCrop((30, 41)), v2.RandomInvert(0)]
    steps += [v1.Normalize([0.5], [0.5], inplace=True)] * dtype.is_floating_point
    images = batch(dtype)
    for step in steps:
        oracle.run(step, images, as_on_device)[0].fill_(1)
        assert torch.equal(images, batch(dtype))


def test_results_that_are_kept_never_change():
    module, images = stoker.PerSample(recipe()), batch(count=24)
    kept = [call(module, images, seed=seed) for seed in range(3)]
    assert_equal(kept[0], by_the_rule(recipe(), images))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_the_memory_format_and_the_class_are_kept(dtype, layout):
    images = tv_tensors.Image(batch(dtype).contiguous(memory_format=layout))
    ours = call(stoker.PerSample(recipe()), images)
    assert type(ours) is tv_tensors.Image
    assert ours.is_contiguous(memory_format=layout)
    assert_equal(ours, by_the_rule(recipe(), images))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_halves_are_exact_on_the_cpu_and_within_their_own_rounding_on_a_device(dtype):
    transform, images = v2.Compose(smooth_steps()), batch(dtype)
    expected = by_the_rule(transform, images)
    assert_equal(call(stoker.PerSample(transform), images), expected)
    ours, _ = oracle.run(transform, images, as_on_device=True)
    oracle.assert_within_allowance(ours, torch.stack(expected), 8 * torch.finfo(dtype).eps)


def test_autocast_and_a_default_device_change_nothing():
    transform, images = v2.Compose(smooth_steps()), batch(torch.float32)
    with torch.autocast("cpu"), torch.device("meta"):
        ours = call(stoker.PerSample(transform), images)
    assert_equal(ours, by_the_rule(transform, images))


@pytest.mark.parametrize("as_on_device", [False, True])
def test_gradients_match_finite_differences(as_on_device):
    # torchvision turns hues in float32, which is too coarse for differences.
    steps = [*smooth_steps()[:3], v2.ColorJitter(0.2, 0.2, 0.2), *smooth_steps()[4:]]
    images = (batch(torch.float64, size=(12, 14)) / 2 + 0.2).requires_grad_()
    with stoker.seeded(0):
        assert torch.autograd.gradcheck(
            lambda given: oracle.run(v2.Compose(steps), given, as_on_device)[0],
            images,
            fast_mode=True,
        )


def test_tracking_gradients_changes_no_value_and_reaches_an_unknown_steps_parameters():
    learned = torch.nn.Conv2d(3, 3, 1)
    transform = torch.nn.Sequential(*smooth_steps(), learned, v2.RandomVerticalFlip())
    module, images = stoker.PerSample(transform), batch(torch.float32).requires_grad_()
    with pytest.warns(StokerWarning, match="Conv2d"):
        ours = call(module, images)
    assert_equal(ours, by_the_rule(transform, images.detach()))
    ours.sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.flatten(1).any(1).all()
    assert all(parameter.grad.any() for parameter in module.parameters())


def test_it_follows_edits_to_its_transform():
    module = stoker.PerSample(recipe())
    module(batch())
    module.transform.transforms[0].size = (9, 12)
    assert module(batch()).shape == (6, 3, 9, 12)
    module.transform.transforms[-1].mean[0] = 0.9
    assert_equal(call(module, batch()), by_the_rule(module.transform, batch()))
    module.transform.transforms.insert(0, v2.RandomInvert())
    assert_equal(call(module, batch()), by_the_rule(module.transform, batch()))
    module.transform = v1.RandomVerticalFlip()
    assert_equal(call(module, batch()), by_the_rule(module.transform, batch()))


def test_it_transforms_in_eval_and_inference_mode_too():
    with torch.inference_mode():
        ours = call(stoker.PerSample(recipe()).eval(), batch())
    assert_equal(ours, by_the_rule(recipe(), batch()))


def test_copies_work_and_a_models_state_gains_nothing():
    module, saved = stoker.PerSample(recipe()), io.BytesIO()
    expected = call(module, batch())
    torch.save(module, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), loaded):
        assert torch.equal(call(other, batch()), expected)
    assert not module.state_dict()


def test_a_compiled_model_draws_afresh_without_compiling_again():
    graphs = []

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.augment = stoker.PerSample(recipe())

        def forward(self, images):
            return self.augment(images).relu()

    model = torch.compile(Model(), backend=lambda graph, _: graphs.append(graph) or graph.forward)
    for seed in range(3):
        expected = [image.relu() for image in by_the_rule(recipe(), batch(), seed)]
        assert_equal(call(model, batch(), seed=seed), expected)
    assert len(graphs) == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_gives_the_cpus_values_and_gradients_under_autocast():
    module, results = stoker.PerSample(v2.Compose(smooth_steps())), []
    for device in ("cpu", "cuda"):
        images = (batch(torch.float32) / 2 + 0.2).to(device).requires_grad_()
        with torch.autocast(device):
            ours = call(module, images)
        ours.square().mean().backward()
        results.append((ours.cpu(), images.grad.cpu()))
    torch.testing.assert_close(*results, rtol=0, atol=1e-4)
