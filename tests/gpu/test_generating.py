"""PyTorch's generator against transformers' own `generate`, on a small, untrained model."""

import numpy as np
import pytest

from inferdyno.engines import registry
from inferdyno.spec.target import Target
from inferdyno.spec.workload import Artifact, Port

transformers = pytest.importorskip("transformers", reason="transformers is not installed")
PROMPT, NEW_TOKENS = np.arange(5, 37, dtype=np.int32), 8


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The model's files, and its logits at each step of a greedy reply on the CPU."""
    import torch

    registry.find("torch.generator").prepare()
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=512, num_hidden_layers=2, eos_token_id=None, **sizes
    )
    model, folder = transformers.LlamaForCausalLM(config).eval(), tmp_path_factory.mktemp("llama")
    model.save_pretrained(folder)
    reply = model.generate(
        torch.from_numpy(PROMPT).long()[None],
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ports = (Port("tokens", (1, len(PROMPT) + NEW_TOKENS), "int32"),)
    artifact = Artifact(str(folder / "config.json"), "transformers", "fp32", ports)
    return artifact, [step[0].numpy() for step in reply.logits]


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2), ("bf16", 5e-2)])
def test_each_token_has_the_librarys_logits(saved, device, precision, limit):
    artifact, expected = saved
    model = registry.find("torch.generator").load(artifact, Target("torch", device, precision))
    assert (model.actual.device, model.actual.precision) == (device, precision)
    for _ in range(2):
        model.reset()
        ids = PROMPT
        for wanted in expected:
            logits = model.feed(ids)
            assert logits.device.type == device
            assert np.linalg.norm(model.on_host(logits) - wanted) < limit * np.linalg.norm(wanted)
            ids = np.array([wanted.argmax()], np.int32)
