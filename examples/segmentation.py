"""Trains a small network to find sky, trees and grass in COCO's photos, from their masks.

python examples/segmentation.py COCO
"""

from pathlib import Path

import experiment
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker

SIDE = 64
# By their ids among COCO's panoptic categories. Every other labelled pixel is of class 0.
CLASSES = {187: "sky", 184: "tree", 193: "grass"}
UNLABELLED, IGNORED = 0, -100

FINISH = [
    v2.ToImage(),
    v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
    v2.Normalize([0.45] * 3, [0.25] * 3),
]
# The first step draws nothing, so the cache keeps its small results.
AUGMENT = v2.Compose(
    [v2.Resize(2 * SIDE), v2.RandomResizedCrop(SIDE, (0.4, 1)), v2.RandomHorizontalFlip(), *FINISH]
)
RESIZE = v2.Compose([v2.Resize((SIDE, SIDE)), *FINISH])


def training_and_validation(coco):
    # Not every photo has a mask.
    names = sorted(mask.stem for mask in (coco / "masks").glob("*.png"))
    photos = [coco / "images" / f"{name}.jpg" for name in names]
    training, validation = stoker.split(stoker.Images(photos, masks=coco / "masks"), [0.75, 0.25])
    return training.with_transform(AUGMENT), validation.with_transform(RESIZE)


def classes_in(masks):
    """From ids of the shape [N, 1, H, W] to classes of the shape [N, H, W]."""
    table = torch.zeros(256, dtype=torch.int64)
    table[UNLABELLED] = IGNORED
    table[list(CLASSES)] = torch.arange(1, len(CLASSES) + 1)
    return table[masks[:, 0]]


def network(width=24):
    def layer(channels, stride=1, dilation=1):
        convolution = nn.Conv2d(channels, width, 3, stride, dilation, dilation, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU())

    return nn.Sequential(
        layer(3, stride=2),
        layer(width, stride=2),
        layer(width, dilation=2),
        layer(width, dilation=4),
        nn.Conv2d(width, len(CLASSES) + 1, 1),
        nn.Upsample(scale_factor=4, mode="bilinear"),
    )


def train(training, epochs, seed):
    def loss(scores, masks):
        return F.cross_entropy(scores, classes_in(masks), ignore_index=IGNORED)

    torch.manual_seed(seed)
    model, loader = network(), stoker.DataLoader(training, batch_size=8, shuffle=True, seed=seed)
    return experiment.fit(model, loader, torch.optim.Adam(model.parameters(), 1e-2), epochs, loss)


def mean_iou(predicted, truth):
    """In percent: each class's intersection over its union, on the labelled pixels."""
    is_labelled = truth != IGNORED
    ours, real = (F.one_hot(own[is_labelled], len(CLASSES) + 1) for own in (predicted, truth))
    return 100 * ((ours & real).sum(0) / (ours | real).sum(0)).nanmean().item()


def main(arguments=None):
    parser = experiment.parser_for(__doc__)
    parser.add_argument("coco", type=Path, help="has images/ and masks/")
    experiment.add_count(parser, "--epochs", 40, "epochs of each training")
    experiment.add_seeds(parser)
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)  # The last bits of the weights depend on it.

    training, validation = training_and_validation(options.coco)
    print(training, stoker.DataLoader(training, batch_size=8).explain(), sep="\n\n")
    experiment.heading(f"Mean IoU of {', '.join(CLASSES.values())} and the rest, on unseen photos")
    results = []
    for seed in options.seeds:
        scores, masks = experiment.predict(train(training, options.epochs, seed), validation)
        truth = classes_in(masks)
        results.append(mean_iou(scores.argmax(1), truth))
    baseline = mean_iou(torch.zeros_like(truth), truth)
    experiment.print_scores({"trained network": results, "always the rest": [baseline]})


if __name__ == "__main__":
    main()
