PYTHON ?= python3
BIN := .venv/bin
# The examples in the docstrings call every public function.
QUICK_TESTS := pymc_nefsens tests/core tests/api tests/distributions tests/analysis/hyperparameters \
	tests/analysis/test_sensitivity.py -k "not (test_bambi and refit)"
PYTEST := pytest -n 2 --dist worksteal

.PHONY: demo test test-lowest lint docs notebooks

demo: .venv/.installed
	$(BIN)/python -m pymc_nefsens

# With a worker on each core, BLAS threads would only wait for one another.
test test-lowest: export OMP_NUM_THREADS = 1

test: .venv/.developer
	$(BIN)/$(PYTEST)

# A few tests of each layer, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/$(PYTEST) $(QUICK_TESTS)

lint: .venv/.developer
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.developer
	$(BIN)/sphinx-build -q -W --keep-going docs build/site

notebooks: .venv/.developer
	$(BIN)/jupyter-execute notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.developer: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint,docs]"
	touch $@ .venv/.installed

# pymc-extras is tested only here, since it would hold PyMC back in the main environment.
.venv-lowest/.installed: pyproject.toml Makefile | .venv/.developer
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip compile --quiet --python $(@D) --resolution lowest-direct pyproject.toml \
		--output-file $(@D)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(@D) --constraints $(@D)/lowest.txt \
		--editable ".[test]" pymc-extras
	touch $@
