"""Each library's own way to generate tokens. At a line of input, it prints when each token came.

Arguments: the library, its model's folder, threads, prompt tokens and new tokens.
"""

import json
import select
import sys
import time

import numpy as np

sys.modules["torchvision"] = None


class Stamps:
    """transformers' streamer, which is given the prompt first."""

    def __init__(self):
        self.times = []

    def put(self, _):
        self.times.append(time.perf_counter())

    def end(self):
        del self.times[0]


def by_generate(model):
    import torch

    def reply(ids, tokens):
        stamps, ids = Stamps(), torch.from_numpy(ids[None])
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False}
        model.generate(ids, attention_mask=torch.ones_like(ids), streamer=stamps, **lengths)
        return stamps.times

    return reply


def transformers_loop(folder, threads):
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    return by_generate(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32))


def onnxruntime_loop(folder, threads):
    import onnxruntime_genai as genai

    config = genai.Config(folder)
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    model = genai.Model(config)

    def reply(ids, tokens):
        params = genai.GeneratorParams(model)
        params.set_search_options(min_length=len(ids) + tokens, max_length=len(ids) + tokens)
        generator, times = genai.Generator(model, params), []
        generator.append_tokens(ids.astype(np.int32))
        while not generator.is_done():
            generator.generate_next_token()
            generator.get_next_tokens()
            times.append(time.perf_counter())
        return times

    return reply


def openvino_loop(folder, threads):
    import openvino
    import openvino_genai as genai

    class Streamer(genai.StreamerBase):
        def write(self, _):
            self.times.append(time.perf_counter())
            return genai.StreamingStatus.RUNNING

        def end(self):
            pass

    pipeline = genai.LLMPipeline(folder, "CPU", INFERENCE_NUM_THREADS=threads)

    def reply(ids, tokens):
        config = genai.GenerationConfig(max_new_tokens=tokens, ignore_eos=True, do_sample=False)
        streamer, tensors = Streamer(), map(openvino.Tensor, (ids[None], np.ones_like(ids)[None]))
        streamer.times = []
        pipeline.generate(genai.TokenizedInputs(*tensors), config, streamer)
        return streamer.times

    return reply


def main():
    library, folder, *numbers = sys.argv[1:]
    threads, prompt, tokens = map(int, numbers)
    reply = globals()[f"{library}_loop"](folder, threads)
    rng = np.random.default_rng(0)
    reply(rng.integers(100, 20_000, prompt), 4)
    print("ready", flush=True)
    replies = []
    while not select.select([sys.stdin], [], [], 0)[0]:
        replies.append(reply(rng.integers(100, 20_000, prompt), tokens))
        assert len(replies[-1]) == tokens
    print(json.dumps(replies))


if __name__ == "__main__":
    main()
