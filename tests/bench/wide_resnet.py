"""WRN-16-4 with GroupNorm, for images of 32×32."""

import torch.nn.functional as F
from torch import nn


class WideBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first_norm = nn.GroupNorm(16, inputs)
        self.first = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.second_norm = nn.GroupNorm(16, outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.skip = None if inputs == outputs else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x):
        h = F.relu(self.first_norm(x))
        return self.second(F.relu(self.second_norm(self.first(h)))) + (
            x if self.skip is None else self.skip(h)
        )


def wide_resnet():
    layers = [nn.Conv2d(3, 16, 3, padding=1, bias=False)]
    for inputs, outputs, stride in [(16, 64, 1), (64, 128, 2), (128, 256, 2)]:
        layers += [WideBlock(inputs, outputs, stride), WideBlock(outputs, outputs, 1)]
    layers += [nn.GroupNorm(16, 256), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(256, 10))
