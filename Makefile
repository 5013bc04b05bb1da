PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-routes test-all lint

demo: .venv/demo
	$(BIN)/inferdyno run

test: .venv/dev
	$(BIN)/pytest -n 2 -m "not route and not large"

test-routes: .venv/dev
	$(BIN)/pytest -m route

test-all: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[openvino]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
