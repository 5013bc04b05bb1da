PYTHON ?= python3
BIN := .venv/bin

# For a machine with a GPU, its own PyTorch, and perhaps no network. See docs/engines.md.
DEVICES ?= torch:cuda
GPU_NEEDS := charset-normalizer cyclopts filelock flatbuffers jinja2 msgspec platformdirs psutil \
	rich hypothesis pytest transformers
GPU_WHEELS := dist/gpu-wheels
GPU_PACKAGES := dist/gpu-packages
GPU_PYTHON = PYTHONPATH=src:$(GPU_PACKAGES) $(PYTHON)

.PHONY: demo test test-routes test-data test-all lint gpu-wheels test-gpu selftest-gpu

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

gpu-wheels:
	rm -rf $(GPU_WHEELS) $(GPU_PACKAGES)
	$(PYTHON) -m pip download --quiet --only-binary=:all: --dest $(GPU_WHEELS) $(WHEEL_FLAGS) $(GPU_NEEDS)
	rm $(GPU_WHEELS)/numpy-*
	du -sm $(GPU_WHEELS)

test-gpu: $(GPU_PACKAGES)
	INFERDYNO_TEST_DEVICES="$(DEVICES)" $(GPU_PYTHON) -m pytest tests/gpu
	INFERDYNO_TEST_DEVICES="$(DEVICES)" $(GPU_PYTHON) -m pytest -m "gpu or macos or windows" \
		tests/engines/test_contract.py

selftest-gpu: $(GPU_PACKAGES)
	$(GPU_PYTHON) -m inferdyno selftest --hardware

# Beside the machine's own packages, which stay as they are. With no wheels, those must do.
$(GPU_PACKAGES): $(wildcard $(GPU_WHEELS)/*.whl)
	$(if $^,@$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $@ $^)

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
