"""Code that the user has put in the place of Pillow's or torchvision's must run."""

import builtins
import functools
import io
from unittest import mock

import pytest
import torch
from PIL import Image, ImageEnhance, ImageFile, ImageOps, JpegImagePlugin, PngImagePlugin
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.datasets import folder
from torchvision.transforms import _functional_pil, v2
from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY

import stoker
from stoker.errors import StokerWarning
from stoker.frontend.datasets import lower
from stoker.frontend.identity import identify_dataset
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import search_of
from stoker.runtime.counters import Counters
from stoker.tools.doctor.hooks import Hooks
from tests import support
from tests.handwritten import Photos
from tests.internals import counters_of
from tests.support import assert_native, assert_obeys_rule, assert_same, hits, picture

COUNT = 8
PLAIN = T.Compose([T.Resize((16, 16)), T.ToTensor()])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("patched")
    for number in range(COUNT):
        for ending in ("jpg", "png", "bmp"):
            picture(30 + number, 40, seed=number).save(root / f"{number}.{ending}")
    support.settle()
    return root


def paths(root, ending="jpg"):
    return sorted(root.glob(f"*.{ending}"))


def spy_on(monkeypatch, owner, name):
    """The replacement changes no pixel, so no comparison of samples can find it."""
    calls, original = [], getattr(owner, name)

    @functools.wraps(original)
    def spy(*arguments, **keywords):
        calls.append(None)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, spy)
    return calls


def inverting_one(open_image):
    """It changes only file 1, which the self-check does not read."""

    def replacement(*arguments, **keywords):
        image = open_image(*arguments, **keywords)
        return ImageOps.invert(image) if image.height == 31 else image

    return replacement


def assert_runs_for_each_sample(loader, calls, culprit):
    with pytest.warns(StokerWarning, match=f"{culprit}.* replaced") as caught:
        loader.explain()
    calls.clear()
    list(loader)
    assert len(caught) == 1
    assert len(calls) >= COUNT
    return assert_obeys_rule(loader)


def test_nothing_is_found_in_the_installed_libraries():
    assert [search.replaced for kind in RULES if (search := search_of([kind])).replaced] == []


@pytest.mark.parametrize("make", [support.files, lambda p, t: stoker.Images(p, transform=t)])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (Image, "open"),
        (Image, "_getdecoder"),
        (Image.core, "jpeg_decoder"),
        (Image.Image, "convert"),
        (ImageFile.ImageFile, "load"),
        (JpegImagePlugin.JpegImageFile, "_open"),
        (JpegImagePlugin.JpegImageFile, "load"),
        (builtins, "open"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_replacement_in_reading_runs_from_the_next_epoch(root, monkeypatch, make, owner, name):
    loader = stoker.DataLoader(make(paths(root), PLAIN), 4)
    assert_native(loader)
    with monkeypatch.context() as patch:
        calls = spy_on(patch, owner, name)
        assert assert_runs_for_each_sample(loader, calls, name) == Counters(python=COUNT)
    assert_native(loader)


@pytest.mark.parametrize(
    "make",
    [
        support.cifar,
        lambda t, count: stoker.Images(support.noise(count, 9, 9), transform=t),
    ],
)
def test_a_replaced_fromarray_runs(monkeypatch, make):
    dataset = make(PLAIN, count=COUNT)
    before = identify_dataset(dataset)
    calls = spy_on(monkeypatch, Image, "fromarray")
    assert_runs_for_each_sample(stoker.DataLoader(dataset, 4), calls, "fromarray")
    assert identify_dataset(dataset) == before


@pytest.mark.parametrize(
    ("step", "owner", "name"),
    [
        (T.Resize(8), Image.Image, "resize"),
        (T.RandomHorizontalFlip(1), Image.Image, "transpose"),
        (T.RandomRotation(9), Image.Image, "transform"),
        (T.RandomResizedCrop(8), T.functional, "resized_crop"),
        (T.RandomCrop(8), _functional_pil, "crop"),
        (T.RandomApply([T.RandomInvert(1)], 1), ImageOps, "invert"),
        (T.ColorJitter(0.5), ImageEnhance.Brightness, "enhance"),
        (v2.RandomVerticalFlip(1), _functional_pil, "vflip"),
        (v2.RandomEqualize(1), ImageOps, "equalize"),
        (v2.RandomCrop(8), torch, "randint"),
        (v2.GaussianBlur(3), v2.functional._misc, "conv2d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_replacement_in_a_step_runs_and_the_steps_before_stay_native(
    monkeypatch, step, owner, name
):
    dataset = support.cifar(T.Compose([T.Grayscale(3), step]), count=COUNT)
    loader = stoker.DataLoader(dataset, 4, collate_fn=list)
    assert_native(loader)
    calls = spy_on(monkeypatch, owner, name)
    assert assert_runs_for_each_sample(loader, calls, name) == Counters(core=COUNT)


def test_a_kernel_that_was_registered_anew_runs(monkeypatch):
    kernels, calls = _KERNEL_REGISTRY[v2.functional.invert], []
    loader = stoker.DataLoader(support.cifar(v2.Compose([v2.ToImage(), v2.RandomInvert(1)])), 4)
    assert_native(loader)
    monkeypatch.setitem(kernels, tv_tensors.Image, lambda image: calls.append(None) or image)
    assert_runs_for_each_sample(loader, calls, "kernel of invert")


@pytest.mark.parametrize(
    "replace",
    [
        lambda patch: patch.setattr(Image, "open", functools.partial(Image.open)),
        lambda patch: patch.setattr(Image, "open", mock.Mock(wraps=Image.open)),
        lambda patch: patch.setattr(folder, "Image", mock.Mock(wraps=Image)),
        lambda patch: patch.setattr(folder, "open", lambda *a: io.BytesIO(), raising=False),
        lambda patch: patch.setattr(Image.new, "__code__", (lambda: None).__code__),
        lambda patch: patch.setattr(JpegImagePlugin, "JpegImageFile", type("Own", (), {})),
        lambda patch: patch.setitem(Image.DECODERS, "jpeg", object),
        lambda patch: patch.setattr(ImageOps, "equalize", ImageOps.autocontrast),
    ],
)
def test_a_replacement_need_not_be_a_function_of_the_users(root, monkeypatch, replace):
    def obstacles():
        (leaf,) = lower(support.files(paths(root), T.RandAugment())).leaves
        return [obstacle for obstacle in (leaf.obstacle, leaf.steps[0].obstacle) if obstacle]

    assert not obstacles()
    replace(monkeypatch)
    assert "replaced" in str(obstacles())


@pytest.mark.parametrize("name", ["JPEG", "FIRST"])
def test_a_plug_in_that_takes_jpegs_runs(root, monkeypatch, name):
    Image.init()
    factory, accept = Image.OPEN["JPEG"]
    monkeypatch.setitem(Image.OPEN, name, (inverting_one(factory), accept))
    monkeypatch.setattr(Image, "ID", [name, *Image.ID])
    with pytest.warns(StokerWarning, match="JPEG plug-in"):
        assert_obeys_rule(stoker.DataLoader(support.files(paths(root), PLAIN), 4))


def test_what_the_pipeline_does_not_use_costs_no_speed(root, monkeypatch):
    Image.init()
    monkeypatch.setitem(Image.OPEN, "HEIF", (lambda *_: None, lambda start: start[4:8] == b"ftyp"))
    monkeypatch.setitem(Image.OPEN, "BMP", (lambda *_: None, lambda start: start[:2] == b"BM"))
    monkeypatch.setattr(Image, "ID", ["HEIF", *Image.ID])
    monkeypatch.setattr(Image.Image, "shape", property(lambda image: image.size), raising=False)
    for owner, name in (
        (Image.Image, "save"),
        (ImageOps, "invert"),
        (folder, "find_classes"),
        (torch, "load"),
    ):
        spy_on(monkeypatch, owner, name)
    dataset = support.files(paths(root), PLAIN)
    with Hooks().installed(None):
        assert_native(stoker.DataLoader(dataset, 4))


@pytest.mark.filterwarnings("ignore:.* replaced")
@pytest.mark.parametrize("ending", ["jpg", "png", "bmp"])
def test_the_cache_neither_hides_a_replacement_nor_keeps_its_pixels(root, tmp_path, ending):
    def loader():
        return stoker.DataLoader(support.files(paths(root, ending), PLAIN), 4, cache_dir=tmp_path)

    Image.init()
    name = Image.EXTENSION[f".{ending}"]
    factory, accept = Image.OPEN[name]
    patched = mock.patch.dict(Image.OPEN, {name: (inverting_one(factory), accept)})
    with patched:
        assert hits(loader()) == 0
    kept = loader()
    assert (hits(kept), hits(kept)) == (0, COUNT)
    with patched:
        # The dataset makes each sample, although its recorded calls have a cache of their own.
        assert [assert_obeys_rule(own).core for own in (kept, loader())] == [0, 0]


def test_a_replacement_made_during_a_pass_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    # Pillow decodes this kind of PNG, and the core does not.
    for index in range(COUNT):
        support.picture(30, 40, index).convert("LA").save(tmp_path / f"{index}.png")
    support.settle()

    def sampler():
        yield 0
        monkeypatch.setattr(
            PngImagePlugin.PngImageFile, "load_end", lambda image: image.im.paste(0, (0, 0, 9, 9))
        )
        yield from range(1, COUNT)
        monkeypatch.undo()

    class Once:
        indices = sampler()

        def __iter__(self):
            return iter(self.indices)

    order = Once()
    loader = stoker.DataLoader(support.files(sorted(tmp_path.iterdir()), PLAIN), sampler=order)
    list(loader)
    expected = [loader.dataset[index][0][None] for index in range(COUNT)]
    order.indices = range(COUNT)
    assert_same([images for images, _ in loader], expected)
    assert counters_of(loader).cache_hits == 1


def test_stats_measure_what_a_replacement_gives(root, monkeypatch):
    monkeypatch.setattr(Image, "open", inverting_one(Image.open))
    dataset = stoker.Images(paths(root))
    pixels = torch.cat([image.flatten(1) for image in dataset], 1).double()
    assert stoker.stats(dataset).mean == pytest.approx(pixels.mean(1).tolist())


def test_recorded_calls_give_way_for_as_long_as_a_replacement_lasts(photo_root, monkeypatch):
    steps = T.Compose([T.Resize((32, 32)), T.RandomInvert(1), T.ToTensor()])

    def make(image):
        with monkeypatch.context() as patch:
            patch.setattr(ImageOps, "invert", lambda image: image)
            patch.setattr(Image.Image, "tobytes", lambda image: bytes(3 * 32 * 32))
            patched = steps(image)
        return patched, steps(image)

    recorded = assert_obeys_rule(stoker.DataLoader(Photos(photo_root, make), 4)).recorded
    assert (recorded["resize"], recorded["point"], recorded["to_tensor"]) == (40, 20, 20)


@pytest.mark.needs("fork")
def test_a_replacement_made_before_the_import_or_in_a_worker_runs(root):
    script = """
        import glob, sys, warnings, torch
        from PIL import Image, ImageOps
        original = Image.open
        def patch(_=None):
            Image.open = lambda *a: ImageOps.invert(i) if (i := original(*a)).height == 31 else i
        patch()
        import stoker
        warnings.simplefilter("ignore")
        dataset = stoker.Images(sorted(glob.glob(sys.argv[1] + "/*.jpg")))
        expected = list(dataset)
        print(all(map(torch.equal, stoker.DataLoader(dataset, None), expected)))
        Image.open = original
        options = dict(num_workers=1, worker_init_fn=patch, collate_fn=lambda image: image)
        print(all(map(torch.equal, stoker.DataLoader(dataset, None, **options), expected)))
    """
    assert support.run_script(script, root).split() == ["True", "True"]
