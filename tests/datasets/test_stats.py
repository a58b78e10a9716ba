import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms

import stoker
from stoker.datasets import channel_stats
from stoker.datasets import stats as stats_module
from tests import support
from tests.messages import naming
from tests.support import needs_fashion_mnist, noise


def assert_describes(result, images):
    """`images` are uint8 arrays with the channels last."""
    pixels = (
        np.concatenate([np.atleast_3d(i).reshape(-1, np.atleast_3d(i).shape[2]) for i in images])
        / 255
    )
    assert result.mean == pytest.approx(pixels.mean(axis=0), rel=1e-9)
    assert result.std == pytest.approx(pixels.std(axis=0), rel=1e-9)


@pytest.fixture
def only_native(monkeypatch):
    monkeypatch.setattr(
        channel_stats, "_untransformed", lambda *_: pytest.fail("Python read a sample")
    )


def test_files_of_mixed_sizes_are_measured_before_augmentation(
    kernels, photos, only_native, capsys
):
    result = stoker.stats(photos)
    assert_describes(result, [np.asarray(Image.open(path)) for path, _ in photos.samples])
    assert result.class_counts == {"cat": 10, "dog": 10}
    pasted = eval(capsys.readouterr().out, vars(transforms))
    assert (pasted.mean, pasted.std) == tuple(
        [round(v, 4) for v in values] for values in (result.mean, result.std)
    )


@needs_fashion_mnist
def test_fashion_mnist_has_its_published_figures(fashion_root, only_native, capsys):
    result = stoker.stats(datasets.FashionMNIST(fashion_root))
    assert capsys.readouterr().out == "Normalize(mean=[0.2860], std=[0.3530])\n"
    assert result.class_counts == dict.fromkeys(datasets.FashionMNIST.classes, 6000)


def test_a_subset_is_measured_alone_and_each_of_several_labels_is_counted(only_native):
    array = noise(1200, 5, 7, 3)
    dataset = stoker.Images(array, [["a"], [], ["a", "b"]] * 400, classes=["a", "b", "c"])
    result = stoker.stats(data.Subset(dataset, range(0, 1200, 2)))
    assert_describes(result, array[::2])
    assert result.class_counts == {"a": 400, "b": 200, "c": 0}


def test_a_row_too_long_for_32_bit_sums_is_measured_exactly(only_native):
    result = stoker.stats(stoker.Images(np.full((1, 2, 200_000), 255, np.uint8)))
    assert (result.mean, result.std, result.class_counts) == ((1.0,), (0.0,), {})


def test_images_are_measured_as_the_transform_would_get_them(tmp_path):
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert stoker.stats(stoker.Images.from_folder(tmp_path, mode="L")).mean == (1.0,)


def test_floats_are_not_rescaled_and_bytes_in_tensors_are():
    array = noise(30, 3, 5, 5)
    images = array.transpose(0, 2, 3, 1)
    assert_describes(
        stoker.stats(data.TensorDataset(torch.from_numpy(array), torch.zeros(30))), images
    )
    assert stoker.stats(stoker.Images(array.astype("f4"))).mean == pytest.approx(
        array.mean((0, 2, 3))
    )


@pytest.mark.parametrize(
    "call", [lambda t, image: t(Image.fromarray(image)), lambda t, image: t(image=image)]
)
def test_a_hand_written_dataset_is_measured_before_its_transform(call):
    class Own(data.Dataset):
        def __init__(self):
            self.images, self.transform = noise(9, 6, 6, 3), lambda *_, **__: torch.zeros(3, 2, 2)

        def __len__(self):
            return 9

        def __getitem__(self, index):
            return {"x": call(self.transform, self.images[index])}

    dataset = Own()
    transform = dataset.transform
    assert_describes(stoker.stats(dataset), dataset.images)
    assert dataset.transform is transform


def test_bad_input_is_named(tmp_path):
    (tmp_path / "page.jpg").write_text("<html>")
    with pytest.raises(OSError, match=r"page\.jpg \(sample 0\)"):
        stoker.stats(stoker.Images.from_folder(tmp_path))
    with pytest.raises(ValueError, match=naming("sample 24", "3 channels", 1)):
        stoker.stats(support.mnist() + support.cifar())
    with pytest.raises(ValueError, match="empty"):
        stoker.stats(data.Subset(support.mnist(), []))
    with pytest.raises(TypeError, match=r"loader\.dataset"):
        stoker.stats(data.DataLoader([1]))


def test_only_long_runs_show_progress(capsys, monkeypatch):
    stoker.stats(support.mnist())
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(stats_module, "_QUIET_SECONDS", 0)
    stoker.stats(support.mnist())
    assert "/24" in capsys.readouterr().err
