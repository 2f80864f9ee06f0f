PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
LINUX := $(filter Linux,$(shell uname -s))

RESULT ?= build/gpu-check.json

.PHONY: demo test lint bench gpu-check gpu-rehearsal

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

bench: .venv/dev
	$(BIN)/pytest bench --benchmark-columns=median,iqr --benchmark-sort=mean --benchmark-name=short
	$(BIN)/python -m bench.costs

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

.venv/dev: .venv/made pyproject.toml CMakeLists.txt $(wildcard csrc/*)
	FASTREGION_CUDA=ON FASTREGION_STRICT=ON $(BIN)/pip install --quiet --editable ".[dev]"
	touch .venv/core $@
