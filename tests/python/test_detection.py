import math

import pytest
import torch
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

import shoal
from toy import plan

IMAGES = 24


def faster_rcnn():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())
    backbone.out_channels = 8
    return FasterRCNN(
        backbone,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=AnchorGenerator(((8, 16),), ((0.5, 1.0, 2.0),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 2, 2),
        box_head=TwoMLPHead(8 * 2 * 2, 16),
        box_predictor=FastRCNNPredictor(16, 3),
        # Fewer than there are to choose from, so that randperm decides which count.
        rpn_batch_size_per_image=16,
        box_batch_size_per_image=8,
    )


def target():
    count = int(torch.randint(1, 4, ()))
    corners = 16 * torch.rand(count, 2)
    boxes = torch.cat([corners, corners + 6 + 10 * torch.rand(count, 2)], dim=1)
    return {"boxes": boxes, "labels": torch.randint(1, 3, (count,))}


@pytest.mark.parametrize("through_dataset", [False, True])
def test_faster_rcnn_trains_when_called_once_for_each_image(through_dataset, seed=0, steps=3):
    torch.manual_seed(seed)
    model, records = faster_rcnn(), [(torch.rand(3, 32, 32), target()) for _ in range(IMAGES)]
    engine = shoal.Engine(
        model,
        torch.optim.SGD(model.parameters(), lr=0.01),
        plan(shoal.Poisson(IMAGES, 4), steps=steps),
        clip_norm=1,
        key=shoal.Key.insecure_from_seed(seed),
    )

    def losses(batch):
        return torch.stack([sum(model([image], [boxes]).values()) for image, boxes in batch])

    if through_dataset:
        results = list(engine.steps(losses, records, list))
    else:
        results = list(engine.steps(lambda idx: losses(records[i] for i in idx.tolist())))
    assert len(results) == steps
    assert torch.cat([result.unprotected.norms for result in results]).min() > 0
    assert math.isfinite(engine.report().epsilon)
    assert engine.report().independence == ("traced" if through_dataset else "tested")
