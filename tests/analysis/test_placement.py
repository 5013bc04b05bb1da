"""The precision that ran, where an engine does not show every layer's work."""

from types import SimpleNamespace

from inferdyno.analysis.placement import actual, placement_notices, substitution
from inferdyno.spec.plan import Case
from inferdyno.spec.target import Environment, Kernel, Placement, Target

CASE = Case(0, Environment("default", ""), Target("tensorrt", "cuda", "int8"), precision_named=True)
CLASSIFIER = Kernel("fc", "gemm", "cuda", "fp32", 512_000)


def inspected(*kernels):
    return SimpleNamespace(placement=Placement("cuda", "int8", None), kernels=kernels)


def convolution(precision):
    return Kernel("conv", "correlation", "cuda", precision)


def test_a_convolution_whose_work_is_unknown_is_not_outweighed():
    seen = inspected(convolution("int8"), CLASSIFIER, CLASSIFIER)
    assert substitution(CASE, seen) is None
    assert (actual(seen).precision, actual(seen).precision_share) == ("int8", None)
    (notice,) = placement_notices(CASE, seen, 1)
    assert "ran in fp32 and int8" in notice.message


def test_a_model_with_no_such_layer_in_the_precision_is_still_refused():
    seen = inspected(convolution("fp32"), CLASSIFIER, Kernel("add", "kgen", "cuda", "int8"))
    assert "runs this in fp32" in substitution(CASE, seen).reason
