PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Tests run on every core already, so each gets one thread.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-slow lint bench

demo: $(VENV)/installed
	$(BIN)/finegrid demo

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers get an environment of their own. `make bench JOBS="area breaks"` runs some only.
bench: .venv-bench/installed-peers
	.venv-bench/bin/python -m benchmarks $(JOBS)

%/bin/pip:
	$(PYTHON) -m venv $*

%/installed: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable .
	touch $@

%/installed-dev: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet --editable ".[dev]"
	touch $@

%/installed-peers: pyproject.toml benchmarks/peers.txt | %/bin/pip
	$*/bin/pip install --quiet --editable . --requirement benchmarks/peers.txt
	touch $@

.PRECIOUS: %/bin/pip
