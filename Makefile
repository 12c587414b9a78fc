PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Tests run on every core already, so each gets one thread.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-slow test-imagery lint bench

demo: $(VENV)/installed
	$(BIN)/finegrid demo

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m "slow and not imagery"

test-imagery: $(VENV)/installed-dev $(VENV)/installed-imagery
	$(PYTEST) -m imagery

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers get an environment of their own. `make bench JOBS="area breaks"` runs some only.
bench: .venv-bench/installed-peers .venv-bench/installed-imagery
	.venv-bench/bin/python -m benchmarks $(JOBS)

%/bin/pip:
	$(PYTHON) -m venv $*

%/installed: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable .
	touch $@

%/installed-dev: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable ".[dev]"
	touch $@

# On Linux, PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu saves the CUDA libraries.
%/installed-imagery: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet torch==2.13.0
	$*/bin/pip install --quiet --editable ".[imagery]"
	touch $@

%/installed-peers: pyproject.toml benchmarks/peers.txt | %/bin/pip
	$*/bin/pip install --quiet --editable . --requirement benchmarks/peers.txt
	touch $@

.PRECIOUS: %/bin/pip
