"""Tiny language models for the real OpenVINO, laid out as Optimum saves them."""

import json

import numpy as np
import openvino
import tokenizers
from openvino import opset13 as ops
from openvino.op.util import Variable, VariableInfo

from inferdyno.models.language.prompts import prompt_texts

VOCABULARY, WIDTH, CONTEXT = 400, 64, 512


def _tokenizer(seed):
    words = sorted({word for text in prompt_texts(None, 0) for word in text.split()})
    ids = np.random.default_rng(seed).permutation(len(words)) % (VOCABULARY - 2) + 2
    vocabulary = {"<s>": 0, "<unk>": 1} | dict(zip(words, map(int, ids), strict=True))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    opening = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.post_processor = opening
    return tokenizer


def _weights(values, levels, name):
    """In `levels` steps a side, stored as int8."""
    if levels is None:
        return ops.constant(values, name=name)
    scale = np.abs(values).max(axis=1, keepdims=True) / levels
    stored = ops.constant(np.rint(values / scale).astype(np.int8), name=name)
    return ops.multiply(ops.convert(stored, "f32"), ops.constant(scale, name=f"{name}/scale"))


def _network(levels, base, idle_layers):
    """A token's state is its embedding, its position's waves, and the mean of all before it."""
    rng = np.random.default_rng(0)

    def matrix(rows, name, deviation=1.0, width=WIDTH):
        return _weights(rng.normal(0, deviation, (rows, width)).astype(np.float32), levels, name)

    ids, places = (ops.parameter([1, -1], np.int64, name=n) for n in ("input_ids", "position_ids"))
    embedded = ops.gather(matrix(VOCABULARY, "embed"), ids, np.array(0))
    head = matrix(VOCABULARY, "head", 0.2)
    info = VariableInfo()
    info.data_shape, info.data_type = openvino.PartialShape([1, 1, WIDTH]), openvino.Type.f32
    info.variable_id = "cache"
    variable = Variable(info)
    cache = ops.read_value(ops.constant(np.zeros((1, 1, WIDTH), np.float32)), variable)
    kept = ops.assign(ops.add(cache, ops.reduce_sum(embedded, np.array([1]), True)), variable)
    at = ops.unsqueeze(ops.convert(places, "f32"), np.array([2]))
    waves = ops.sin(ops.multiply(at, base ** -np.linspace(0, 1, WIDTH, dtype=np.float32)))
    before = ops.divide(
        ops.add(cache, ops.cumsum(embedded, np.array(1))), ops.add(at, np.ones(1, np.float32))
    )
    state = ops.add(ops.add(embedded, waves), before)
    for number in range(idle_layers):  # Work that changes next to nothing.
        wide = ops.tanh(ops.matmul(state, matrix(8192, f"up{number}", 1e-4), False, True))
        state += ops.matmul(wide, matrix(WIDTH, f"down{number}", 1e-4, 8192), False, True)
    return openvino.Model([ops.result(ops.matmul(state, head, False, True))], [kept], [ids, places])


def language_model(
    folder, *, levels=None, base=10_000, idle_layers=0, tokenizer_seed=0, **declared
):
    folder.mkdir(parents=True)
    model = _network(levels, base, idle_layers)
    openvino.save_model(model, folder / "openvino_model.xml", compress_to_fp16=False)
    _tokenizer(tokenizer_seed).save(str(folder / "tokenizer.json"))
    config = {
        "architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_size": WIDTH,
        "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": CONTEXT,
    }  # fmt: skip
    (folder / "config.json").write_text(json.dumps(config | declared))
    return folder
