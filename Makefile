PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# PyMC 6 and ArviZ 1.x need Python 3.12 or later.
LATEST ?= python3.12
LATEST_TESTS = tests/test_demo.py tests/models/bayes tests/report/test_posterior.py
# These are slow, and ask nothing more of PyMC or ArviZ than the others do.
LATEST_KEPT = not (test_course or test_risk and (calibration or binomial))
# Between them, these use every dependency.
LOWEST_TESTS = tests/test_demo.py tests/test_inputs.py tests/study/test_meanings.py \
	tests/study/test_study_files.py tests/runs/test_users_files.py tests/runs/test_rates.py tests/io tests/covariates \
	tests/runtime/test_cluster.py tests/core/test_grid.py \
	tests/evaluation/test_residuals.py tests/models/test_gwr.py tests/models/test_wrappers.py \
	tests/models/bayes/test_nuts.py tests/models/bayes/test_results.py
# Tests run on every core already, so each gets one thread.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test test-slow test-imagery test-latest test-lowest lint docs bench

demo: $(VENV)/installed
	$(BIN)/finegrid demo

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m "slow and not imagery"

test-imagery: $(VENV)/installed-dev $(VENV)/installed-imagery
	$(PYTEST) -m imagery

# finegrid is installed from its wheel here, so the demo also tests what ships.
test-latest: BIN = .venv-latest/bin
test-latest: $(VENV)/installed-dev
	$(VENV)/bin/uv venv --quiet --clear --python $(LATEST) .venv-latest
	$(VENV)/bin/uv build --quiet --wheel --python .venv-latest --out-dir .venv-latest/dist
	$(VENV)/bin/uv pip install --quiet --python .venv-latest .venv-latest/dist/*.whl \
		"pymc>=6" "arviz>=1" hypothesis pytest pytest-xdist
	$(PYTEST) $(LATEST_TESTS) -k "$(LATEST_KEPT)"

# The wheel's requirements are not direct ones to uv, so they are taken from pyproject.toml. Old
# libraries use what their own, newer dependencies deprecate.
test-lowest: BIN = .venv-lowest/bin
test-lowest: $(VENV)/installed-dev
	$(VENV)/bin/uv venv --quiet --clear --python 3.11 .venv-lowest
	$(VENV)/bin/uv build --quiet --wheel --python .venv-lowest --out-dir .venv-lowest/dist
	$(VENV)/bin/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct \
		pyproject.toml --output-file .venv-lowest/lowest.txt
	$(VENV)/bin/uv pip install --quiet --python .venv-lowest .venv-lowest/dist/*.whl \
		--constraints .venv-lowest/lowest.txt exactextract hypothesis pytest pytest-xdist scikit-image
	$(PYTEST) -W ignore::DeprecationWarning -m "lowest or not (slow or imagery)" $(LOWEST_TESTS)

docs: $(VENV)/installed-dev
	$(BIN)/mkdocs build --strict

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

# On Linux, installing the CPU build of PyTorch first saves the CUDA libraries.
%/installed-imagery: pyproject.toml | %/bin/pip
	$*/bin/pip install --quiet torch==2.13.0
	$*/bin/pip install --quiet --editable ".[imagery]"
	touch $@

%/installed-peers: pyproject.toml benchmarks/peers.txt | %/bin/pip
	$*/bin/pip install --quiet --editable . --requirement benchmarks/peers.txt
	touch $@

.PRECIOUS: %/bin/pip
