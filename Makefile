PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
LINUX := $(filter Linux,$(shell uname -s))

KERNEL_TESTS := tests/engine tests/graphs tests/inputs tests/metrics tests/refine tests/regions tests/test_losses.py

RESULT ?= build/gpu-check.json
EXAMPLES ?= 8000
EMULATED_EXAMPLES ?= 1000

.PHONY: demo test lint grid bench campaign processors gpu-check gpu-rehearsal

demo: .venv/core
	$(BIN)/fastregion demo

test: .venv/dev
	$(PYTEST)
	$(if $(LINUX),$(PYTEST) -m emulated)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

grid: .venv/dev
	$(BIN)/python -m bench.grid

bench: grid
	$(BIN)/pytest bench --ignore bench/grid --benchmark-columns=median,iqr --benchmark-sort=mean --benchmark-name=short
	$(BIN)/python -m bench.costs
	$(BIN)/python -m bench.scaling

# Random cases against the naive references, with bounds checks on. The counts are for each property.
CAMPAIGN := $(PYTEST) --dist load --hypothesis-show-statistics $(KERNEL_TESTS)
campaign: .venv/dev
	NUMBA_BOUNDSCHECK=1 FASTREGION_EXAMPLES=$(EXAMPLES) $(CAMPAIGN) -m hypothesis
	FASTREGION_EXAMPLES=$(EMULATED_EXAMPLES) $(CAMPAIGN) -m emulated

# The vector code as other x86 processors get it: with AVX2 at most, and with nothing past SSE2.
processors: .venv/dev
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= $(PYTEST)
	NUMBA_CPU_NAME=generic $(PYTEST)

# In the Python at hand, which must already have a CUDA build of torch: nothing is downloaded.
gpu-check:
	$(PYTHON) -m bench.gpu_check $(RESULT)

gpu-rehearsal: .venv/dev
	$(BIN)/python -m bench.gpu_check --rehearse $(RESULT)

.venv/made:
	$(PYTHON) -m venv .venv
	touch $@

.venv/core: .venv/made pyproject.toml CMakeLists.txt $(wildcard csrc/*)
	$(BIN)/pip install --quiet --editable .
	touch $@

# panoptica is a reference for tests. Its own pins would hold back NumPy, pandas and cc3d, so `[dev]` lists what it needs.
.venv/dev: .venv/made pyproject.toml CMakeLists.txt $(wildcard csrc/*)
	FASTREGION_CUDA=ON FASTREGION_STRICT=ON $(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps panoptica==2.1.7
	touch .venv/core $@
