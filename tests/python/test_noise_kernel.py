"""NVRTC compiles the GPU's noise kernel without a GPU."""

import importlib.metadata
import struct

import pytest
import torch  # noqa: F401 (The extension needs its libraries.)
from shoal._training import compile_noise_kernel

ELF_MACHINE_CUDA = 190


@pytest.fixture
def nvrtc():
    files = importlib.metadata.files("nvidia-cuda-nvrtc")
    return next(str(file.locate()) for file in files if file.name == "libnvrtc.so.13")


def test_it_compiles_for_the_a100_and_the_h100(nvrtc):
    codes = [compile_noise_kernel(architecture, nvrtc) for architecture in (80, 90)]
    assert codes[0] != codes[1]
    for code in codes:
        assert struct.unpack_from("<4s14xH", code) == (b"\x7fELF", ELF_MACHINE_CUDA)
        assert b"add_noise_to_floats\0" in code
        assert b"add_noise_to_doubles\0" in code


def test_a_gpu_that_nvrtc_does_not_know_is_an_error(nvrtc):
    with pytest.raises(RuntimeError, match="gpu-architecture"):
        compile_noise_kernel(20, nvrtc)
