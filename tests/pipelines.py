"""Hypothesis strategies for image sizes and for pipelines of known transforms."""

import warnings

import torch
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

sides = st.integers(1, 40) | st.sampled_from([1, 2, 31, 32, 33, 64, 97])
sizes = (
    st.tuples(sides, sides)
    | st.tuples(st.integers(1, 4), st.integers(200, 1500))
    | st.tuples(st.integers(200, 1500), st.integers(1, 4))
)
interpolations = st.sampled_from(list(InterpolationMode))
# Those that warps and tensors accept too.
common_interpolations = st.sampled_from(
    [InterpolationMode[n] for n in ("NEAREST", "BILINEAR", "BICUBIC")]
)
probabilities = st.sampled_from([0.0, 0.3, 0.5, 1.0])
borders = st.sampled_from(["constant", "edge", "reflect", "symmetric"])


def paddings(lowest=0):
    amount = st.integers(lowest, 12)
    return amount | st.tuples(amount, amount) | st.tuples(amount, amount, amount, amount)


def intervals(low, high):
    return st.tuples(st.floats(low, high), st.floats(low, high)).map(
        lambda pair: tuple(sorted(pair))
    )


def moves(t, fills, lowest_padding=0):
    """Steps that are native on PIL images and on tensors."""
    return st.one_of(
        st.builds(t.CenterCrop, sides | st.tuples(sides, sides)),
        st.builds(t.Pad, paddings(lowest_padding), fills, borders),
        st.builds(
            t.RandomCrop,
            st.tuples(sides, sides),
            st.none() | paddings(),
            st.booleans(),
            fills,
            borders,
        ),
        st.builds(t.RandomHorizontalFlip, probabilities),
        st.builds(t.RandomVerticalFlip, probabilities),
    )


def resizes(t, modes=interpolations):
    return st.one_of(
        st.builds(t.Resize, st.tuples(sides, sides), modes),
        st.builds(t.Resize, st.integers(1, 20), modes, max_size=st.none() | st.integers(21, 60)),
        st.builds(
            t.RandomResizedCrop,
            st.tuples(sides, sides),
            intervals(0.01, 1.5),
            # Beyond these, the fallback crop of a thin image is empty.
            intervals(0.2, 5).filter(lambda ratio: ratio[0] < 2 and ratio[1] > 0.5),
            modes,
        ),
    )


def colours(t):
    amount = st.floats(0, 2)
    return st.one_of(
        st.builds(t.ColorJitter, amount, amount, amount, st.floats(0, 0.5)),
        st.builds(t.RandomGrayscale, probabilities),
        st.builds(t.RandomInvert, probabilities),
        st.builds(t.RandomPosterize, st.integers(1, 8), probabilities),
        st.builds(t.RandomSolarize, st.floats(0, 255), probabilities),
        st.builds(t.RandomAutocontrast, probabilities),
        st.builds(t.RandomEqualize, probabilities),
        st.builds(t.RandomAdjustSharpness, st.floats(0, 4), probabilities),
    )


def warps(t):
    modes = common_interpolations
    degrees = intervals(-400, 400) | st.sampled_from([(a, a) for a in (0, 90, 180, 270, -90)])
    centres, fills = st.none() | st.tuples(sides, sides), st.integers(0, 255)
    shifts = st.none() | st.tuples(st.floats(0, 1), st.floats(0, 1))
    return st.one_of(
        st.builds(t.RandomRotation, degrees, modes, st.booleans(), centres, fills),
        st.builds(
            t.RandomAffine,
            degrees,
            shifts,
            st.none() | intervals(0.3, 3),
            st.none() | intervals(-40, 40),
            modes,
            fills,
            centres,
        ),
        st.builds(t.TrivialAugmentWide, interpolation=modes, fill=fills),
        st.builds(t.RandAugment, st.integers(0, 3), st.integers(0, 30), interpolation=modes),
    )


@st.composite
def recipes(draw):
    """Longer pipelines with every kind of step: on PIL images, then uint8 tensors, then floats."""
    t = draw(st.sampled_from([v1, v2]))
    anywhere = (
        colours(t)
        | moves(t, st.just(0))
        | resizes(t, common_interpolations)
        | st.builds(t.GaussianBlur, st.just(3))
    )
    lists = st.lists(colours(t) | moves(t, st.just(0)), min_size=1, max_size=3)
    choices = (
        st.builds(t.RandomApply, lists)
        | st.builds(t.RandomChoice, lists)
        | st.builds(t.RandomOrder, lists)
    )
    erase = st.builds(t.RandomErasing, probabilities, value=st.sampled_from([0, 0.3, "random"]))
    steps = draw(st.lists(anywhere | warps(t) | choices, max_size=3))
    steps += [t.PILToTensor() if t is v1 else t.ToImage()]
    steps += draw(st.lists(anywhere | erase, max_size=3))
    if draw(st.booleans()):
        steps += [t.ConvertImageDtype(torch.float32), *draw(st.lists(anywhere | erase, max_size=1))]
        steps += [t.Normalize([0.4], [0.3]), *draw(st.lists(erase, max_size=1))]
    return t.Compose(steps)


@st.composite
def threaded_recipes(draw):
    """A step that torchvision runs on a thread, after no, one or two steps that move pixels."""
    t = draw(st.sampled_from([v1, v2]))
    geometric = moves(t, st.just(0)) | resizes(t, common_interpolations)
    on_pil = draw(st.lists(geometric | warps(t), max_size=1))
    on_tensor = draw(st.lists(geometric, max_size=1))
    convert = t.PILToTensor() if t is v1 else t.ToImage()
    blur = t.GaussianBlur(3)
    middle = draw(
        st.sampled_from(
            [
                [blur, convert, *on_tensor],
                [convert, *on_tensor, blur],
                [convert, *on_tensor, t.RandomRotation(30)],
                [convert, *on_tensor, t.RandAugment()],
                [convert, *on_tensor, t.Resize((9, 14), InterpolationMode.NEAREST)],
                [convert, *on_tensor, t.ConvertImageDtype(torch.float32), blur],
            ]
        )
    )
    return t.Compose([*on_pil, *middle, *draw(st.lists(geometric, max_size=1))])


def conversions(t):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        to_float = [[t.ToTensor()], [t.PILToTensor(), t.ConvertImageDtype(torch.float32)]]
    to_bytes = [[t.PILToTensor()]]
    if t is v2:
        to_float += [[t.ToImage(), t.ToDtype(torch.float32, scale)] for scale in (True, False)]
        to_bytes += [[t.ToImage()]]
    normalize = st.builds(t.Normalize, st.tuples(st.floats(-1, 1)), st.tuples(st.floats(0.1, 2)))
    return st.tuples(st.sampled_from(to_float), st.lists(normalize, max_size=2)) | st.tuples(
        st.sampled_from(to_bytes), st.just([])
    )


@st.composite
def pipelines(draw):
    t = draw(st.sampled_from([v1, v2]))
    on_pil = (
        moves(t, st.integers(0, 255), -3)
        | resizes(t)
        | st.builds(t.Grayscale, st.sampled_from([1, 3]))
    )
    steps = draw(st.lists(on_pil, max_size=4))
    if draw(st.integers(0, 5)):
        convert, normalize = draw(conversions(t))
        steps += [*convert, *draw(st.lists(moves(t, st.just(0)), max_size=2)), *normalize]
    return v1.Compose(steps)
