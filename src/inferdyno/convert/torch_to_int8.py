"""An exported PyTorch program to static int8 TorchScript, which calls real quantized kernels.

PT2E quantization would leave float convolutions between rounding steps unless it were compiled.
FX quantization swaps in the kernels, but looks for modules, so the program's calls become those.
"""

from __future__ import annotations

from inferdyno.convert.serving import Converted, Job, serve_jobs


def main(arguments: list[str]) -> None:
    """Serve conversions."""
    serve_jobs(convert)


def convert(job: Job) -> Converted:
    """Inputs and outputs stay float."""
    import torch
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    from inferdyno.convert.torch_files import load_program
    from inferdyno.convert.torch_modules import as_modules

    samples = [tuple(map(torch.from_numpy, sample)) for sample in job.samples()]
    settings = get_default_qconfig_mapping(torch.backends.quantized.engine)
    with torch.no_grad():
        observed = quantize_fx.prepare_fx(as_modules(load_program(job)), settings, samples[0])
        for sample in samples:
            observed(*sample)
        traced = torch.jit.trace(quantize_fx.convert_fx(observed), samples[0], check_trace=False)
    torch.jit.save(torch.jit.freeze(traced.eval()), str(job.folder / "model.pt"))
    return Converted("model.pt", job.inputs, job.outputs)
