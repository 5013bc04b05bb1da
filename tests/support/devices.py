"""Which accelerators a test may go without."""

import os

import pytest

VARIABLE = "INFERDYNO_TEST_DEVICES"


def required_devices():
    """Each is a device, such as `cuda`, or one engine's, such as `torch:cuda`."""
    return set(os.environ.get(VARIABLE, "").replace(",", " ").split())


def names_of(engine, device):
    return {device, f"{engine}:{device}"}


def go_without(engine, device, reason):
    """Ends the test: it fails for a CPU or a required device, and is skipped for any other."""
    if device == "cpu" or names_of(engine, device) & required_devices():
        pytest.fail(f"{engine}:{device} must work here. {reason}", pytrace=False)
    pytest.skip(f"{VARIABLE} does not name {engine}:{device}. {reason}")
