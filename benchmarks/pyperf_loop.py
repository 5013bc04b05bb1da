"""An ONNX Runtime model under pyperf at its defaults: `pyperf_loop.py MODEL THREADS INPUTS.npz`."""

import pyperf
from hand_loops import calls_of

runner = pyperf.Runner(add_cmdline_args=lambda command, given: command.extend(given.model))
runner.argparser.add_argument("model", nargs=3)
arguments = runner.parse_args()
call = calls_of("onnxruntime", *arguments.model)["obvious"] if arguments.worker else print
runner.bench_func("model", call)
