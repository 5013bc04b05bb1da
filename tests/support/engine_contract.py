"""What every engine must do, as plain functions that need only NumPy and run on Python 3.8.

As a script, it runs them all in another environment: `python engine_contract.py SUBJECT_JSON`.
"""

import contextlib
import json
import os
import sys
import tempfile
from dataclasses import dataclass, field, replace

import numpy as np

from inferdyno.engines import registry
from inferdyno.spec.errors import UnavailableError, UnsupportedError
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port

# The model, in every format: y = relu(a @ WEIGHTS) - b, and z = a + a.
WEIGHTS = np.random.default_rng(0).standard_normal((8, 4)).astype(np.float32)
MACS = 2 * 8 * 4
INPUTS = (Port("a", (2, 8), "float32"), Port("b", (2, 4), "float32"))
OUTPUTS = (Port("y", (2, 4), "float32"), Port("z", (2, 8), "float32"))


@dataclass(frozen=True)
class Subject:
    engine: str
    path: str
    format: str
    device: str = "cpu"
    precision: str = "fp32"
    stored: str = "fp32"
    options: dict = field(default_factory=dict)
    counts_work: bool = True

    def load(self, inputs=INPUTS, outputs=OUTPUTS, **changes):
        target = Target(self.engine, self.device, self.precision, 1, self.options)
        artifact = Artifact(self.path, self.format, self.stored, inputs, outputs)
        loaded = registry.find(self.engine).load(artifact, replace(target, **changes))
        return contextlib.closing(loaded)

    def assert_outputs(self, outputs, a, b):
        expected = np.maximum(a @ WEIGHTS, 0) - b, a + a
        assert [output.shape for output in outputs] == [(2, 4), (2, 8)]
        for place, wanted in enumerate(expected):
            np.testing.assert_allclose(
                outputs[place], wanted, atol=1e-5 if self.precision == "fp32" else 0.1
            )


def arrays(seed=1):
    random = np.random.default_rng(seed)
    return {port.name: random.standard_normal(port.shape).astype(np.float32) for port in INPUTS}


def call(loaded, inputs):
    return loaded.get(loaded.run(loaded.put(inputs)))


def refusal(kind, subject, **changes):
    try:
        with subject.load(**changes):
            raise AssertionError(f"{changes} was accepted")
    except kind as error:
        reason = str(error)
    assert "\n" not in reason
    return reason


def describes_itself(subject):
    engine = registry.find(subject.engine)
    info = engine.describe()
    assert engine.traits.name == subject.engine
    assert subject.format in engine.traits.formats
    assert info.version[0].isdigit()
    assert subject.device in [device.name for device in info.devices]


def is_right_on_every_call_and_leaves_the_inputs_alone(subject):
    inputs = arrays()
    with subject.load() as loaded:
        bound = loaded.put(inputs)
        for _ in range(3):
            subject.assert_outputs(loaded.get(loaded.run(bound)), **arrays())
    for name, array in arrays().items():
        np.testing.assert_array_equal(inputs[name], array)


def takes_new_inputs_and_keeps_old_outputs(subject):
    first, second = arrays(1), arrays(2)
    with subject.load() as loaded:
        earlier, later = call(loaded, first), call(loaded, second)
    subject.assert_outputs(earlier, **first)
    subject.assert_outputs(later, **second)


def matches_ports_by_name_where_the_file_has_names(subject):
    inputs = arrays()
    if subject.format in ("pt2", "pte", "torchscript"):
        with subject.load(outputs=()) as loaded:
            subject.assert_outputs(call(loaded, inputs), **inputs)
        return
    with subject.load(INPUTS[::-1], OUTPUTS[::-1]) as loaded:
        outputs = call(loaded, {"b": inputs["b"], "a": inputs["a"]})
    subject.assert_outputs(outputs[::-1], **inputs)


def reports_where_it_runs(subject):
    with subject.load() as loaded:
        assert (loaded.actual.device, loaded.actual.precision) == (
            subject.device,
            subject.precision,
        )
        assert loaded.actual.threads in (1, None)


def lists_its_kernels_and_leaves_no_files(subject):
    inputs, before, previous = arrays(), os.getcwd(), tempfile.tempdir
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        tempfile.tempdir = folder
        try:
            with subject.load() as loaded:
                kernels = loaded.kernels(loaded.put(inputs))
        finally:
            os.chdir(before)
            tempfile.tempdir = previous
        assert os.listdir(folder) == []
    if kernels is not None:
        assert subject.device in {kernel.device for kernel in kernels}
    if subject.counts_work:
        assert [(k.precision, k.macs) for k in kernels if k.macs] == [(subject.precision, MACS)]


def refuses_an_unknown_option_by_name(subject):
    assert "no_such_thing" in refusal(UnsupportedError, subject, options={"no_such_thing": "1"})


def refuses_an_absent_device(subject):
    for device in ("abacus", "cuda:63", "cpu:x"):
        assert refusal(UnavailableError, subject, device=device)


def refuses_a_precision_that_the_file_does_not_have(subject):
    assert "int8" in refusal(UnsupportedError, subject, precision="int8")


CHECKS = (
    describes_itself,
    is_right_on_every_call_and_leaves_the_inputs_alone,
    takes_new_inputs_and_keeps_old_outputs,
    matches_ports_by_name_where_the_file_has_names,
    reports_where_it_runs,
    lists_its_kernels_and_leaves_no_files,
    refuses_an_unknown_option_by_name,
    refuses_an_absent_device,
    refuses_a_precision_that_the_file_does_not_have,
)

if __name__ == "__main__":
    for check in CHECKS:
        check(Subject(**json.loads(sys.argv[1])))
        print("passed", check.__name__)
