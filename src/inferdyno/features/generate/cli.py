"""The `generate` command."""

from typing import Any

import inferdyno
from inferdyno.cli.flags import shared, takes
from inferdyno.cli.output import measure_and_show
from inferdyno.features.generate.options import GenerateOptions
from inferdyno.features.generate.render.terminal import show_generation
from inferdyno.measuring.flags import Flag, grouped_flags
from inferdyno.spec.catalog import GENERATORS
from inferdyno.spec.generation import MAX_KL, NEW_TOKENS, PROMPT_TOKENS

_TOKENS = grouped_flags(
    "Tokens",
    prompt_tokens=Flag(
        list[int],
        f"The length of each prompt. Default: {PROMPT_TOKENS}, or the median of --input-data.",
        role="numbers",
    ),
    new_tokens=Flag(int, f"The length of each reply. Default: {NEW_TOKENS}."),
)
_PICK = grouped_flags(
    "Pick",
    max_kl=Flag(float, f"The most KL from the reference, in nats a token. Default: {MAX_KL}."),
    max_memory=Flag(float, "The most peak memory, in MiB."),
    reference=Flag(
        str,
        "The model that is taken as right; or none, for models that only share a shape. Default: "
        "the most precise one given.",
    ),
)
_SERVERS = grouped_flags(
    "Servers",
    endpoint=Flag(list[str], "A server's address, as in http://127.0.0.1:8080/v1.", role="name"),
    served_model=Flag(
        list[str], "The model to ask for: one, or one for each. Default: its only one.", role="name"
    ),
    api_key_env=Flag(
        list[str],
        "The variable that holds the key: one for each endpoint, or none. Default: "
        "INFERDYNO_API_KEY.",
        role="name",
    ),
)
_OWN_HELP = {
    "engine": f"{', '.join(GENERATORS)}, or all. Default: the one that reads the model.",
    "precision": "Of the weights: fp32, bf16, fp16, int8 or int4. Default: a built file's own; "
    "otherwise fp32, or fp16 on a GPU.",
    "input_data": "Prompts: lines of text, .jsonl, or a folder of them.",
    "concurrency": "A server's open streams.",
    "rate": "A server's requests a second. Times then count from when each was due.",
    "tolerance": "The KL above which a row is a mismatch. Default: by precision.",
    "case_timeout": "Seconds allowed for one load or one prompt (default: 300), one stall of a "
    "server (default: 60), or one conversion (default: no limit).",
}
_SHARED = {
    name: flag._replace(help=_OWN_HELP.get(name, flag.help))
    for name, flag in shared(GenerateOptions).items()
}


@takes(_TOKENS, _PICK, _SERVERS, _SHARED)
def generate(*models: str, **flags: Any) -> int:
    """Which engine should run this language model, and at what cost in fidelity?

    Exit status: 0 measured; 1 nothing is within the limits; 2 bad input; 4 a target that was named
    gave no valid result.

    Parameters
    ----------
    models
        hf:OWNER/REPO, saved folders, GGUF files, or folders built for ONNX Runtime GenAI or
        OpenVINO.
    """
    return measure_and_show(inferdyno.generate, show_generation, *models, **flags)


COMMANDS = {"generate": generate}
