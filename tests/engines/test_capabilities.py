"""The optional members of an adapter, however a plugin supplies them."""

from types import SimpleNamespace

import pytest

from inferdyno.engines import interface

METHODS = {
    "prepare": interface.Prepares,
    "prepare_for": interface.PreparesFor,
    "device_ns": interface.DeviceTimed,
    "sibling": interface.HasSiblings,
    "profiler": interface.Profilable,
    "refresh": interface.Refreshes,
}


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_counts_on_the_class_on_the_instance_or_passed_on_unless_it_is_none(method):
    plain = type("Adapter", (), {method: print})()
    for subject in (plain, SimpleNamespace(**{method: print}), Wrapper(plain)):
        assert [name for name, kind in METHODS.items() if isinstance(subject, kind)] == [method]
    setattr(plain, method, None)
    assert not isinstance(plain, METHODS[method])


def test_a_flag_that_is_false_or_absent_is_not_declared():
    engine = SimpleNamespace(shares_pool=True, shares_threads=False)
    flags = ("shares_pool", "shares_threads", "takes_any_shape")
    assert [interface.declares(engine, flag) for flag in flags] == [True, False, False]
