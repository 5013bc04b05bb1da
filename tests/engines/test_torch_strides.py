"""Exported programs under other strides than they were exported with, and under CUDA graphs."""

import numpy as np
import pytest
from support.engine_contract import Subject
from support.engine_models import noise, outputs_of, write_torch
from support.scripts import load_script

from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port

OPTIONS = {"channels_last": "true"}


def test_a_view_that_was_contiguous_at_export_takes_other_strides(tmp_path):
    import torch

    class Flattens(torch.nn.Module):
        def forward(self, x):
            return x.relu().add_(1).contiguous().view(1, -1) * 2

    x = noise(1, 3, 4, 4)
    path = write_torch(tmp_path / "m.pt2", Flattens(), x)
    artifact = Artifact(str(path), "pt2", "fp32", (Port("x", x.shape, "float32"),))
    scripted = load_script(artifact, Target("torch", options=OPTIONS))({"x": x})
    for (y,) in (outputs_of("torch", path, {"x": x}, options=OPTIONS), scripted):
        np.testing.assert_allclose(y, (np.maximum(x, 0) + 1).reshape(1, -1) * 2)


def test_a_view_that_is_written_through_never_becomes_a_copy(tmp_path):
    import torch

    class Writes(torch.nn.Module):
        def forward(self, x):
            y = x * 2
            y.view(-1)[:5].zero_()
            return y

    x = noise(1, 3, 4, 4)
    path = write_torch(tmp_path / "m.pt2", Writes(), x)
    assert not outputs_of("torch", path, {"x": x})[0].reshape(-1)[:5].any()
    with pytest.raises(RuntimeError, match="view size is not compatible"):
        outputs_of("torch", path, {"x": x}, options=OPTIONS)


def test_a_compiled_graph_is_told_that_the_weights_stay_where_they_are(tiny, monkeypatch):
    """Inductor copies every argument that its graph does not mark so into a CUDA graph."""
    import torch
    from support.engine_contract import arrays, call

    static, real = [], torch.compile

    def backend(graph, _):
        inputs = graph.graph.find_nodes(op="placeholder")
        static.extend("_dynamo_static_input_type" in n.meta["tensor_dict"] for n in inputs)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, mode, dynamic: real(f, backend=backend))
    with Subject("torch", tiny("pt2"), "pt2").load(options={"compile": "reduce-overhead"}) as model:
        call(model, arrays())
    assert sorted(static) == [False, False, True]
