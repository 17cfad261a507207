PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs notebooks

demo: .venv/.installed
	$(BIN)/python -m pymc_nefsens

test: .venv/.developer
	$(BIN)/pytest -n 2

lint: .venv/.developer
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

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
