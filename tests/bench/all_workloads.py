"""Every workload, by its name."""

import torch

from irregular_workloads import IRREGULAR_WORKLOADS
from workloads import COMMON_WORKLOADS, Scale

WORKLOADS = COMMON_WORKLOADS | IRREGULAR_WORKLOADS


def build(name, scale=None):
    torch.manual_seed(0)
    return WORKLOADS[name](scale or Scale())
