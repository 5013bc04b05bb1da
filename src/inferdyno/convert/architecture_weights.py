"""Weights for a named architecture: the user's own, or random ones that keep a signal alive."""

from __future__ import annotations

from typing import Any, Callable

import torch

from inferdyno.spec.errors import UsageError

_STATISTICS_SAMPLES = 8


def read_weights(path: str) -> dict[str, Any]:
    """The tensors in a `.pth` or `.safetensors` file. No code in the file is run."""
    try:
        if path.endswith(".safetensors"):
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each kind of damage raises a type of its own.
        raise UsageError(
            f"{path} is not a file of weights alone ({type(error).__name__}). "
            "Save one with `torch.save(model.state_dict(), path)`."
        ) from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(wrapper), dict):
            state = state[wrapper]
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise UsageError(f"{path} holds no state dict. Save `model.state_dict()` in it.")
    # DataParallel and DistributedDataParallel add this prefix.
    torch.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    return state


def fitted(model: Any, state: dict[str, Any], with_classes: Callable[[int], Any]) -> Any:
    """The model with these weights, rebuilt first if they are for another number of classes."""
    resized = [k for k, v in model.state_dict().items() if k in state and state[k].shape != v.shape]
    if resized and state[resized[-1]].dim():
        model = with_classes(len(state[resized[-1]]))
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise UsageError(f"The weights are for another architecture. {detail}") from error
    return model


def liven(model: Any, shape: Any) -> None:
    """Make a freshly initialised model's outputs depend on its input, through every layer.

    Training recipes start heads and residual branches at zero, and untrained batch normalisation
    lets the signal fade into denormals. Either would let a wrong conversion pass the output check.
    """
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or parameter.abs().max() > 1e-4:
            continue
        if parameter.squeeze().dim() > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        else:
            parameter.uniform_(0.1, 0.3)
    model.eval()
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    if norms:
        # Samples differ in contrast and colour, or pooled features would have no variance.
        size = (_STATISTICS_SAMPLES, *shape[1:])
        each = (*size[:2], *[1] * (len(size) - 2))
        model(torch.randn(size) * (0.25 + torch.rand(each)) + 0.5 * torch.randn(each))
    # Some models cache tensors in evaluation mode, and forget them only on `train`.
    model.train().eval()
