PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-routes test-data test-all lint

demo: .venv/demo
	$(BIN)/inferdyno run

test: .venv/dev
	$(BIN)/pytest -n 2 -m "not route and not large and not real_data"

test-routes: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile -m route

test-data: .venv/dev
	$(BIN)/pytest -n 2 -m "real_data and not large"

test-all: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Checked first: a .venv of an older Python would stay, and fail again with PYTHON set.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "inferdyno needs Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[openvino]"
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
