# The CUDA build, against PyTorch's pip wheel. It needs CUDA 13's toolkit, and no GPU.

# Apart from .deps, whose CPU LibTorch would shadow the wheel's headers and libraries. Any other
# prefix is the caller's own, and nothing is downloaded then.
CUDA_DEPS ?= .deps/cuda
CUDA_PREFIX := $(abspath $(CUDA_DEPS))
# The Python that has the wheel.
CUDA_PYTHON ?= $(CUDA_PREFIX)/bin/python
CUDA_BUILD ?= build-cuda
# What pip installs there. A bare `torch` is the newest release.
CUDA_TORCH ?= torch==2.11.0
# shoal compiles no GPU code before it runs. This only stops torch's CMake from looking for a GPU.
TORCH_CUDA_ARCH_LIST ?= 8.0 9.0+PTX

ifeq ($(CUDA_PREFIX),$(abspath .deps/cuda))
# Unlike the groups of packages.ini, the wheel comes with its dependencies: NVIDIA's libraries.
install_cuda = $(SYSTEM_PYTHON) scripts/environment.py $(CUDA_PREFIX) cuda $(INSTALLER:%=--installer %) \
	&& $(CUDA_PYTHON) -m pip install --quiet --root-user-action ignore --upgrade '$(CUDA_TORCH)'
else
install_cuda = true
endif

in_cuda_prefix = PATH=$(CUDA_PREFIX)/bin:$(PATH:$(PREFIX)/bin:%=%) \
	PYTHONPATH=$(abspath $(CUDA_BUILD))/python
# $(call with_gpu,COMMAND): builds and runs it, or says why not.
with_gpu = if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then $(MAKE) cuda && $(in_cuda_prefix) $(1); \
	else echo "SKIPPED: make $@ needs an NVIDIA GPU, and nvidia-smi lists none"; fi

.PHONY: cuda test-gpu bench-gpu bundle

cuda: ## the command, the demo and the Python package with CUDA and NCCL, in build-cuda/
	@command -v nvcc >/dev/null || { echo "make cuda needs CUDA 13's nvcc on the PATH" >&2; exit 2; }
	@$(install_cuda)
	@export $(in_cuda_prefix) TORCH_CUDA_ARCH_LIST="$(TORCH_CUDA_ARCH_LIST)"; \
	torch=$$($(CUDA_PYTHON) -c 'import torch; assert torch.version.cuda, "torch has no CUDA"; print(torch.utils.cmake_prefix_path)') && \
	cmake -B $(CUDA_BUILD) -G Ninja --log-level=ERROR -DCMAKE_PREFIX_PATH=$(CUDA_PREFIX) \
		-DTorch_DIR=$$torch/Torch -DPython_EXECUTABLE=$$(command -v $(CUDA_PYTHON)) \
		-DSHOAL_BUILD_PYTHON=ON $(CMAKE_ARGS) && \
	ninja -C $(CUDA_BUILD) -j $(JOBS)

test-gpu: ## the tests that need a GPU; NCCL's need two
	@$(call with_gpu,SHOAL_TEST_DEVICE=cuda $(CUDA_PYTHON) -m pytest tests/python/test_gpu.py)

bench-gpu: ## throughput and memory on a GPU, beside plain training; ARGS=--help lists flags
	@$(call with_gpu,$(CUDA_PYTHON) tests/bench/bench_gpu.py $(ARGS))

bundle: ## dist/shoal-bundle.tar.gz, which builds, tests and benchmarks without a network
	@$(call install,bundle)
	$(SYSTEM_PYTHON) scripts/bundle.py $(PREFIX) dist/shoal-bundle.tar.gz $(INSTALLER:%=--installer %)
