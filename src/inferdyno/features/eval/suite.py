"""The classifiers that `--suite` stands for, and those of them that one run measures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inferdyno.measuring.planner import Planner
from inferdyno.measuring.sources import Opened, open_models
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count

SUITE = (
    "torchvision:convnext_tiny",
    "timm:deit_tiny_distilled_patch16_224",
    "torchvision:densenet121",
    "torchvision:efficientnet_b0",
    "torchvision:inception_v3",
    "timm:levit_128s",
    "torchvision:mnasnet1_0",
    "torchvision:mobilenet_v2",
    "torchvision:mobilenet_v3_small",
    "timm:mobilevit_xxs",
    "torchvision:resnet18",
    "torchvision:resnet50",
    "torchvision:squeezenet1_1",
)
SUITE_ENGINES = ("torch", "onnxruntime", "litert")
SUITE_DATA = "imagenetv2"


def members(names: Sequence[str], shard: tuple[int, int] | None) -> list[str]:
    """Those named, or all; and of these, the shard's. Raises UsageError for another name."""
    short = {source.partition(":")[2]: source for source in SUITE}
    named = [short.get(name.lower(), name.lower()) for name in names]
    if stranger := next((n for n, s in zip(names, named, strict=True) if s not in SUITE), None):
        raise UsageError(
            f"--suite has no model {stranger}. Drop --suite to score your own, or name some of: "
            f"{', '.join(short)}."
        )
    part, parts = shard or (1, 1)
    return [source for source in SUITE if source in named or not named][part - 1 :: parts]


def downloads(sources: Sequence[str]) -> str:
    """What their weights need from the network."""
    size = "about 0.5 GB" if len(sources) == len(SUITE) else "up to 110 MB each"
    return (
        f"the weights of {count(len(sources), 'classifier')} ({size}) from torchvision and "
        "Hugging Face, unless they are here already"
    )


def open_suite(planner: Planner, sources: Sequence[str]) -> list[Opened]:
    """One that cannot be had is left out, and the rest are measured.

    They are a shard already, so the planner is told not to divide them again.
    """
    settings, opened, errors = planner.settings, [], []
    planner.settings = replace(settings, shard=None)
    if not sources:
        message = "This shard has nothing to measure: there are more shards than models."
        planner.notices.append(Notice(Code.EMPTY_SHARD, message))
    settings = replace(settings, random_weights=settings.random_weights or settings.dry_run)
    for source in sources:
        try:
            opened += open_models([source], settings)
        except UsageError as error:
            errors.append(error)
            planner.notices.append(Notice(Code.MODEL_UNAVAILABLE, str(error)))
    if errors and not opened:
        cause = str(errors[0]).partition(" Give ")[0]
        raise UsageError(
            f"No model of the suite could be had. {cause} Check the "
            "network and `inferdyno env add timm`, or add --random-weights to measure time alone."
        )
    return opened
