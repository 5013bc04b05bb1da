"""What is read from language models' files, the prompts that are made, and the KL."""

import json

import gguf
import numpy as np
import pytest
import safetensors.numpy

from inferdyno import UsageError
from inferdyno.analysis.fidelity import divergence
from inferdyno.engines.generating import lacking
from inferdyno.models.language.files import shape_of
from inferdyno.models.language.opening import open_language_model
from inferdyno.models.language.prompts import Tokenized, prompt_texts, token_rows
from inferdyno.runner.token_turns import hands
from inferdyno.spec.generation import Weights
from inferdyno.spec.plan import Method

KINDS = gguf.GGMLQuantizationType


def write_gguf(path, **splitting):
    """Named for 4 bits. Its layers have 5, and its untied vocabulary has 8."""
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    writer.add_block_count(3)
    writer.add_embedding_length(64)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_context_length(256)
    writer.add_token_list(["a", "bé"])
    tensors = dict.fromkeys(("token_embd.weight", "output.weight"), (500, KINDS.Q8_0))
    tensors |= {f"blk.{n}.attn_q.weight": (64, KINDS.Q5_0) for n in range(3)}
    for name, (rows, kind) in tensors.items():
        writer.add_tensor(name, gguf.quantize(np.ones((rows, 64), "f"), kind), raw_dtype=kind)
    for step in ("header", "kv_data", "tensors"):
        getattr(writer, f"write_{step}_to_file")()
    writer.close()


@pytest.mark.parametrize("splitting", [{}, {"split_max_tensors": 2}])
def test_a_ggufs_weights_are_counted_as_stored(tmp_path, splitting):
    write_gguf(tmp_path / "tiny-Q4_K_M.gguf", **splitting)
    model = open_language_model(str(max(tmp_path.iterdir())), print)
    table, layers = 500 * 64 * 34 // 32, 3 * 64 * 64 * 22 // 32
    assert (model.name, model.weights.precision) == ("tiny-Q4_K_M", "int5")
    assert (model.weights.size_bytes, model.weights.read_bytes) == (
        2 * table + layers,
        table + layers,
    )
    assert (model.shape.context, model.shape.cached_values) == (256, 2 * 3 * 2 * 16)


def test_a_gguf_that_is_cut_short_or_lacks_a_part_is_refused(tmp_path):
    write_gguf(whole := tmp_path / "whole.gguf")
    whole.write_bytes(whole.read_bytes()[:-100])
    with pytest.raises(UsageError, match="run past its end"):
        open_language_model(str(whole), print)
    write_gguf(tmp_path / "split.gguf", split_max_tensors=2)
    (tmp_path / "split-00003-of-00003.gguf").unlink()
    with pytest.raises(UsageError, match="is one of 3 files"):
        open_language_model(str(tmp_path / "split-00001-of-00003.gguf"), print)


@pytest.mark.parametrize("length", [1, 3, 40])
def test_a_prompt_has_its_exact_length_and_does_not_repeat_its_ending(length):
    rows = token_rows(Tokenized([9], [[1, 2, 3], [4, 5], []]), length, 6)
    assert rows.shape == (2, length + 6)
    prompt = rows[0, :length].tolist()
    assert prompt == {1: [1], 3: [9, 1, 2], 40: [9, *[4, 5] * 18, 1, 2, 3]}[length]


def test_prompts_are_read_as_text_or_json_and_sampled_by_the_seed(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"prompt": "Why?"}\n\n{"messages": [{"content": "Because."}]}\n'
    )
    assert prompt_texts(tmp_path / "a.jsonl", 0) == ["Why?", "Because."]
    (many := tmp_path / "many.txt").write_text("\n".join(map(str, range(1000))), "utf-16")
    assert prompt_texts(many, 0) == prompt_texts(many, 0) != prompt_texts(many, 1)
    assert len(set(prompt_texts(many, 0))) == 32


def test_kl_is_in_nats_and_blind_to_a_shift_a_mask_and_padding():
    right = np.log([[0.5, 0.25, 0.25, 1e-300]])
    right[0, 3] = -np.inf
    own = np.array([[*np.log([0.25, 0.5, 0.25]) + 7, -np.inf, 99]])
    assert divergence(right, own) == pytest.approx((0.25 * np.log(2), 0))


@pytest.mark.parametrize("steps", [1, 2, 7, 127])
@pytest.mark.parametrize("calls_s", [[0.001], [0.001, 0.05], [0.2, 0.3]])
def test_a_replys_turns_make_exactly_its_tokens(steps, calls_s):
    turns = hands(steps, calls_s, Method())
    assert sum(turn.untimed + turn.calls for turn in turns) == steps
    assert all(turn.calls > 0 for turn in turns)


def test_a_build_is_slow_only_for_what_this_cpu_has():
    features = np._core._multiarray_umath.__cpu_features__
    has, lacks = (next(n for n, known in features.items() if known == b) for b in (True, False))
    assert lacking(["OURS"], {has: "OURS", lacks: "ABSENT"}, "") == ()
    (notice,) = lacking([], {has: "OURS", lacks: "ABSENT"}, "")
    assert (notice.code, "the CPU's OURS, so" in notice.message) == ("slow-build", True)


@pytest.mark.parametrize(
    ("more", "cached"),
    [
        ({}, [64, 64]),
        ({"sliding_window": 100}, [64, None]),
        ({"sliding_window": 100, "use_sliding_window": False}, [64, 64]),
        ({"layer_types": ["linear_attention", "full_attention"]}, [None, None]),
        ({"kv_lora_rank": 512}, [None, None]),
    ],
)
def test_a_cache_whose_size_is_not_known_is_not_guessed(more, cached):
    shape = shape_of({"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, **more})
    assert [shape.cached_at(tokens) for tokens in (100, 101)] == cached


def test_shards_of_any_usual_name_are_read_and_packed_weights_are_refused(tmp_path):
    config = {"model_type": "qwen3_5", "architectures": ["Qwen3_5ForCausalLM"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shard = tmp_path / "model.safetensors-00001-of-00001.safetensors"
    safetensors.numpy.save_file({"mlp.weight": np.ones((40, 50), np.float16)}, shard)
    assert open_language_model(str(tmp_path), print).weights == Weights("fp16", 2000, 4000, 4000)
    config["quantization_config"] = {"quant_method": "gptq"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UsageError, match="quantized with gptq"):
        open_language_model(str(tmp_path), print)
