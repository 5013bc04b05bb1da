"""OpenVINO's runtime, on a model that keeps its cache as state."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from inferdyno.engines import settings
from inferdyno.engines.generating import Generates, context_of
from inferdyno.engines.openvino import adapter
from inferdyno.spec.errors import UnsupportedError
from inferdyno.spec.target import Placement, Target
from inferdyno.spec.workload import Artifact

_INPUTS = {"input_ids", "attention_mask", "position_ids", "beam_idx"}
_HINT, _CACHE = "INFERENCE_PRECISION_HINT", "KV_CACHE_PRECISION"
_AFTER_THE_HEAD = 5
"""The most steps, such as a bias or a soft cap, between the last product and the logits."""


class Generator(adapter.OpenVino):
    def load(self, artifact: Artifact, target: Target) -> _Request:  # type: ignore[override]
        device = adapter.find_device(target)
        # The precision is the weights'. Only fp32 also rules the arithmetic and the cache.
        as_float = replace(artifact, precision="fp32"), replace(target, precision="fp32")
        if device.startswith("NPU"):
            raise UnsupportedError("OpenVINO's NPU generates only through its own pipeline.")
        properties = adapter.properties_for(*as_float, device)
        if artifact.precision == "fp32":
            properties.setdefault(_CACHE, "f32")
        else:
            del properties[_HINT]
        try:
            model = adapter.core().read_model(artifact.path)
            _check_ports(model)
            _keep_last_position(model)
            compiled = adapter.compile_model(model, device, properties)
        except RuntimeError as error:
            raise UnsupportedError(
                f"OpenVINO refused the model: {settings.one_line(error)}"
            ) from error
        arithmetic, cache = (compiled.get_property(key).get_type_name() for key in (_HINT, _CACHE))
        actual = adapter.placement(compiled, as_float[0], target)
        actual = replace(
            actual, precision=artifact.precision, arithmetic=arithmetic, cache_type=cache
        )
        return _Request(compiled, actual, context_of(artifact))


def _check_ports(model: Any) -> None:
    others = [port.get_any_name() for port in model.inputs if not port.get_names() & _INPUTS]
    if others or not model.get_sinks():
        cause = f"takes {others[0]}" if others else "keeps no cache"
        raise UnsupportedError(
            f"The model {cause}. Export a stateful one, with `optimum-cli export openvino --task "
            "text-generation-with-past`."
        )


def _keep_last_position(model: Any) -> None:
    """As OpenVINO GenAI does. A prompt's other logits are wasted work, and much memory."""
    from openvino import opset13

    node = model.output(0).get_node()
    for _ in range(_AFTER_THE_HEAD):
        node = node.input_value(0).get_node()
        if node.get_type_name() == "MatMul" and len(node.input_value(0).get_partial_shape()) == 3:
            last = opset13.gather(node.input_value(0), np.array([-1]), np.array(1))
            node.input(0).replace_source_output(last.output(0))
            model.validate_nodes_and_infer_types()
        if node.get_type_name() == "MatMul" or not node.get_input_size():
            return


class _Request(Generates):
    def __init__(self, compiled: Any, actual: Placement, context: int) -> None:
        import openvino

        self.actual, self._tensor = actual, openvino.Tensor
        self._request = compiled.create_infer_request()
        self._infer = openvino._pyopenvino.InferRequest.infer.__get__(self._request)
        self._names = {name for port in compiled.inputs for name in port.get_names()}
        if "beam_idx" in self._names:
            self._request.set_tensor("beam_idx", self._tensor(np.zeros(1, np.int32)))
        self._mask, self._places = np.ones(context, np.int64), np.arange(context, dtype=np.int64)
        self._length = 0

    def reset(self) -> None:
        self._request.reset_state()
        self._length = 0

    def feed(self, ids: Any) -> Any:
        start, self._length = self._length, self._length + len(ids)
        values = {
            "input_ids": ids.astype(np.int64),
            "attention_mask": self._mask[: self._length],
            "position_ids": self._places[start : self._length],
        }
        for name in self._names & values.keys():
            self._request.set_tensor(name, self._tensor(values[name][None]))
        self._infer({}, True, False)
        return self._request.get_output_tensor(0).data[0, -1]
