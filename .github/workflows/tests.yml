name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  quick:
    name: ${{ matrix.system }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: Linux, runner: ubuntu-24.04 }
          - { system: Arm Linux, runner: ubuntu-24.04-arm }
          - { system: macOS, runner: macos-15 }
          - { system: Windows, runner: windows-2025 }
    defaults:
      run:
        shell: bash
    env:
      UV_TORCH_BACKEND: cpu
      PYTHONUTF8: "1"
    steps:
      - name: Keep the samples' line ends
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install
        run: |
          python -m pip install uv
          uv pip install --system --editable ".[dev]"
      - name: Check this machine's devices
        run: python -m inferdyno selftest --hardware --run-dir hardware
      - name: Run the quick tests
        if: ${{ !cancelled() }}
        run: python -m pytest -n 2 -m "not route and not large and not real_data"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: hardware-${{ matrix.runner }}
          path: hardware
