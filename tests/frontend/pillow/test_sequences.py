"""Random sequences of Pillow's whole image API give the same, whether they are recorded or not."""

import inspect
import io
from collections import Counter
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest
import torch
from PIL import Image, ImageChops, ImageFile, ImageOps

import stoker
from stoker.runtime.selfcheck.recorded import check_calls
from tests import pngs
from tests.frontend.pillow import pillow_api
from tests.frontend.pillow.operations import FAVOURITES, MASK_FAVOURITES, OPERATIONS
from tests.frontend.pillow.outcomes import digest, outcome
from tests.frontend.pillow.picker import Picker
from tests.frontend.pillow.recording import USUAL_CALLS, recording
from tests.support import assert_obeys_rule, count_examples, exif_with, noise, picture, settle

EXAMPLES = 3 * count_examples(75)
NAMES = sorted(OPERATIONS)
STEPS, MOST_IMAGES, MOST_PIXELS = 14, 5, 40_000


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("sources"), picture(70, 93)
    exif = exif_with(6)
    files = {
        "420.jpg": (image, {}),
        "422.jpg": (picture(101, 67, 1), {"subsampling": 1, "restart_marker_rows": 1}),
        "444.jpg": (picture(64, 80, 2), {"subsampling": 0, "comment": "text"}),
        "small.jpg": (picture(3, 9), {}),
        "progressive.jpg": (image, {"progressive": True}),
        "grey.jpg": (image.convert("L"), {}),
        "turned.jpg": (image, {"exif": exif}),
        "cmyk.jpg": (image.convert("CMYK"), {}),
        "colour.png": (image, {}),
        "grey.png": (image.convert("L"), {"transparency": 7}),
        "palette.png": (image.convert("P"), {}),
        "alpha.png": (Image.merge("RGBA", (*image.split(), image.convert("L"))), {"exif": exif}),
    }
    masks = {
        "mask-grey.png": (image.convert("L"), {}),
        "mask-palette.png": (image.quantize(200), {"transparency": 7}),
        "mask-4-bits.png": (image.quantize(11), {"transparency": bytes(range(9)), "bits": 4}),
        "mask-deep.png": (Image.fromarray(noise(70, 2 * 93).view(np.uint16)), {}),
    }
    files |= masks
    for name, (own, options) in files.items():
        own.save(folder / name, **options)
    (folder / "cut.jpg").write_bytes((folder / "420.jpg").read_bytes()[:-300])
    for name in ("colour.png", "mask-palette.png", "mask-deep.png"):
        whole = (folder / name).read_bytes()
        (folder / f"{name}-text.png").write_bytes(pngs.add_late(whole, b"tEXt", b"note\0late"))
    (folder / "cut.png").write_bytes((folder / "colour.png").read_bytes()[:-300])
    settle()
    return sorted(folder.iterdir())


class Pipe:
    """It cannot seek."""

    def __init__(self, path):
        self.read = io.BytesIO(path.read_bytes()).read


def make_source(pick, paths, files):
    path = pick.choice(paths)
    sources = (
        lambda: Image.open(path),
        lambda: Image.open(str(path)),
        lambda: Image.open(files.enter_context(path.open("rb", pick.one(-1, 0)))),
        lambda: Image.open(io.BytesIO(path.read_bytes())),
        lambda: Image.open(Pipe(path)),
        lambda: Image.fromarray(noise(pick.one(32, 70), pick.one(32, 70), 3)),
        lambda: Image.new(pick.one("L", "RGB"), (70, 64), "teal"),
        lambda: Image.new(pick.one("P", "I;16"), (70, 64), pick.one(9, 300)),
    )
    return pick.choice(sources)()


def take_step(pick, name):
    """Any images that it makes join the pool."""
    result = OPERATIONS[name](pick.one(pick.images[-1], pick.other()), pick)
    for made in result if type(result) is tuple else [result]:
        if isinstance(made, Image.Image) and 0 < made.width * made.height <= MOST_PIXELS:
            pick.images.append(made)
            if len(pick.images) > MOST_IMAGES:
                pick.images.pop(pick.randrange(MOST_IMAGES))
    return result


def play(seed, paths, context=nullcontext, favourites=FAVOURITES):
    """Returns what each step gave, what the images hold in the end, and the context's value."""
    pick, log = Picker(seed), []
    torch.default_generator.manual_seed(seed)
    with ExitStack() as files, context() as counters:
        pick.images += [make_source(pick, paths, files) for _ in range(2)]
        for _ in range(STEPS):
            name = pick.choice(pick.one(NAMES, favourites))
            # To look at a result's pixels changes what is shared, so that is not always done.
            own = outcome(lambda name=name: take_step(pick, name), pick.random() < 0.3)
            log.append((name, own, digest(torch.get_rng_state().numpy().tobytes())))
        if pick.random() < 0.5:
            log.append(("images", outcome(lambda: pick.images)))
    log.append(("images afterwards", outcome(lambda: pick.images)))
    log.append(("accesses", [outcome(lambda own=own: own[0, 0]) for own in pick.accesses]))
    return log, counters


def test_the_self_check_leaves_every_call_on():
    checked = check_calls()
    assert checked.complaints == []
    assert {bound.call.name for bound in checked.calls} >= set(USUAL_CALLS)


def compare_sequences(seeds, paths, favourites=FAVOURITES):
    """Returns how often each call was recorded."""
    recorded, failures = Counter(), []
    for seed in seeds:
        expected, _ = play(seed, paths, nullcontext, favourites)
        actual, counters = play(seed, paths, recording, favourites)
        recorded.update(counters.recorded)
        differences = [pair for pair in zip(actual, expected, strict=False) if pair[0] != pair[1]]
        failures += [f"seed {seed}:\n{ours}\n{theirs}" for ours, theirs in differences[:1]]
    assert not failures, "\n".join(failures[:12])
    return recorded


def test_random_sequences_are_the_same_when_recorded(kernels, paths):
    first = 10**6 if kernels == "portable" else 0
    recorded = compare_sequences(range(first, first + EXAMPLES), paths)
    # The rules for v2's steps on tensors are no part of Pillow's API.
    of_pillow = {name for name, call in USUAL_CALLS.items() if ".pillow." in call.rule.__module__}
    assert of_pillow - set(recorded) == {"im", "load"}


def test_random_sequences_on_masks_are_the_same_when_recorded(paths):
    masks = [path for path in paths if path.name.startswith("mask") and "grey" not in path.name]
    recorded = compare_sequences(range(EXAMPLES), masks, MASK_FAVOURITES)
    assert set(recorded) >= {"open", "crop", "resize", "transform", "paste", "convert", "np.array"}


class Sequences(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return EXAMPLES // 10

    def __getitem__(self, index):
        return repr(play(index, self.paths)[0])


def test_random_sequences_are_the_same_through_the_cache(paths):
    loader = stoker.DataLoader(Sequences(paths), 5, cache="64MB", seed=0)
    assert_obeys_rule(loader)
    assert assert_obeys_rule(loader).cache_hits


def public_functions(module):
    members = inspect.getmembers(module, inspect.isfunction)
    return {name for name, own in members if own.__module__ == module.__name__ and name[0] != "_"}


def test_the_table_has_all_of_pillows_public_names():
    methods = {name for name in dir(ImageFile.ImageFile) if name[0] != "_"}
    assert methods - set(pillow_api.METHODS) == {"load_prepare", "load_end"}
    assert public_functions(ImageOps) == set(pillow_api.IMAGE_OPS)
    assert public_functions(ImageChops) == set(pillow_api.IMAGE_CHOPS)
    # The sources use `open`. The others make no image, or need Qt or Arrow.
    others = "open", "register", "getmode", "init", "preinit", "isImageType", "fromq", "fromarrow"
    functions = {name for name in public_functions(Image) if not name.startswith(others)}
    assert functions == set(pillow_api.FUNCTIONS)
