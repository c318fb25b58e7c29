# Each target first installs what it lacks into .deps/, without root. `make help` lists them.

# A conda environment. Any other than .deps is the caller's own, and is used as it is.
DEPS ?= .deps
DATA ?= .deps/data/fashion-mnist
BUILD ?= build
# Any Python 3.9 or later: it only runs the set-up scripts.
SYSTEM_PYTHON ?= python3
JOBS ?= $(shell $(SYSTEM_PYTHON) scripts/jobs.py)

PREFIX := $(abspath $(DEPS))
PYTHON := $(PREFIX)/bin/python
CALLER_PATH := $(PATH)
export PATH := $(PREFIX)/bin:$(PATH)
export PYTHONPATH := $(abspath $(BUILD))/python

# $(call install,GROUP): a group of scripts/packages.ini.
ifeq ($(PREFIX),$(abspath .deps))
install = $(SYSTEM_PYTHON) scripts/environment.py $(PREFIX) $(1) $(INSTALLER:%=--installer %)
link_package = echo $(PYTHONPATH) > "$$($(PYTHON) -c 'import site; print(site.getsitepackages()[0])')/shoal.pth"
else
install = test -d $(PREFIX)/bin || { echo "DEPS=$(DEPS) is not an environment" >&2; exit 2; }
link_package = echo "To import shoal, set PYTHONPATH=$(PYTHONPATH)"
endif

# $(call configure,PARTS): turns the SHOAL_BUILD_<PART> options on; the others stay as they were.
configure = $(PREFIX)/bin/cmake -B $(BUILD) -G Ninja --log-level=ERROR -DCMAKE_PREFIX_PATH=$(PREFIX) \
	-DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(1:%=-DSHOAL_BUILD_%=ON) \
	$(if $(filter PYTHON,$(1)),-DPython_EXECUTABLE=$(PYTHON)) $(CMAKE_ARGS)
# $(call compile,TARGETS): everything, if none is named.
compile = $(PREFIX)/bin/ninja -C $(BUILD) -j $(JOBS) $(1)

.PHONY: help demo build python test check-noise trials sweep sanitize lint format bench check-install data clean
# The targets share one environment and one build directory; JOBS sets the parallelism.
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 15

demo: data ## train a CNN privately on Fashion-MNIST; ARGS="--epochs 40" passes flags
	@$(call install,build)
	@$(call configure,EXAMPLES)
	@$(call compile,bin/fashion_mnist)
	$(BUILD)/bin/fashion_mnist --data $(DATA) $(ARGS)

build: ## build/bin/shoal and build/bin/fashion_mnist
	@$(call install,build)
	@$(call configure,EXAMPLES)
	@$(call compile,bin/shoal bin/fashion_mnist)

python: ## make `import shoal` work in .deps/bin/python
	@$(call install,python)
	@$(call configure,PYTHON)
	@$(call compile,shoal_python)
	@$(link_package)

ON_BOTH_BACKENDS := $(patsubst %,tests/python/test_%.py,any_owners clipping_bounds \
	clipping_rules clipping_safety convolution_shapes custom_functions gpu penalties \
	random_networks recurrent stock_models user_rules)

# Tests start several processes each, whose idle threads would otherwise spin against each other.
test: export OMP_NUM_THREADS = 1
test: export SHOAL_TEST_DATA = $(abspath $(DATA))
test: data ## the C++ and Python tests
	@$(call install,test)
	@$(call configure,EXAMPLES TESTS PYTHON)
	@$(call compile)
	$(PREFIX)/bin/ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(PYTHON) -m pytest
	SHOAL_BACKEND=device SHOAL_TEST_DEVICE=cpu $(PYTHON) -m pytest $(ON_BOTH_BACKENDS)

check-noise: ## try the noise's arithmetic on every float input, and 10^8 values on a slow reference
	@$(call install,test)
	@$(call configure,TESTS)
	@$(call compile,bin/test_noise)
	$(BUILD)/bin/test_noise "[exhaustive]"

trials: ## look for false alarms in 2,000 steps of seven honest models; ARGS=--help lists flags
	@$(call install,test)
	@$(call configure,PYTHON)
	@$(call compile,shoal_python)
	$(PYTHON) tests/trials/false_alarms.py $(ARGS)

sweep: data ## run the demo with each of its settings changed, and plot that in docs/sweep.svg
	@$(call install,sweep)
	@$(call configure,EXAMPLES PYTHON)
	@$(call compile,bin/fashion_mnist shoal_python)
	$(PYTHON) examples/sweep.py $(BUILD)/bin/fashion_mnist docs/sweep.svg --data $(DATA) $(ARGS)

# A build of its own, without Python. ONLY=privacy leaves LibTorch out too.
sanitize: override BUILD := $(BUILD)-sanitize$(ONLY:%=-%)
sanitize: override CMAKE_ARGS += -DSHOAL_SANITIZE=ON -DSHOAL_BUILD_EXAMPLES=OFF \
	$(if $(ONLY),-DSHOAL_WITH_TORCH=OFF)
sanitize: export OMP_NUM_THREADS = 1
sanitize: ## the C++ tests under ASan and UBSan; ONLY=privacy runs those without LibTorch
	@case "$(ONLY)" in ""|privacy) ;; *) echo "ONLY must be privacy, got $(ONLY)" >&2; exit 2;; esac
	@$(call install,test)
	@$(call configure,TESTS)
	@$(call compile)
	$(PREFIX)/bin/ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

lint: ## format, lint, types and layers; FILES="src/model a.py" narrows them
	@$(call install,lint)
	@$(call configure,EXAMPLES TESTS PYTHON BENCHMARKS)
	@$(call compile,shoal_python)
	$(PYTHON) scripts/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

format: ## reformat all C++ and Python
	@$(call install,lint)
	git ls-files -co --exclude-standard '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format -i
	$(PYTHON) -m ruff format

bench: data ## every benchmark; ONLY=step runs those with that word in their names
	@$(call install,bench)
	@$(call configure,EXAMPLES PYTHON BENCHMARKS)
	@$(call compile)
	@set -e; for program in $(BUILD)/bin/bench_*$(ONLY)* tests/bench/bench_*$(ONLY)*.py; do \
		test -f $$program || continue; \
		printf '\n== %s\n' $$program; \
		case $$program in *.py) $(PYTHON) $$program $(ARGS);; *) $$program;; esac; \
	done

check-install: ## install with CMake and pip, and try each result; ARGS=cmake names one way
	@$(call install,build)
	@$(call configure)
	@$(call compile,lib/libshoal.so bin/shoal)
	PATH="$(CALLER_PATH)" $(SYSTEM_PYTHON) scripts/check_install.py --build $(BUILD) \
		--cmake $(PREFIX)/bin/cmake $(ARGS)

data: ## fetch Fashion-MNIST
	@$(SYSTEM_PYTHON) scripts/fetch_fashion_mnist.py $(DATA)

clean: ## remove the build; .deps/ stays
	rm -rf $(BUILD)

-include cmake/cuda.mk
