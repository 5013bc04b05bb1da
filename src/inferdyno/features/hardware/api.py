"""`inferdyno selftest --hardware`. It needs no SciPy, uv or charts, so that it travels light."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inferdyno.features.hardware.checks import Seen, check_device
from inferdyno.features.hardware.network import ACCELERATOR_BATCH, CPU_BATCH, Network, write_network
from inferdyno.features.hardware.render import report_text
from inferdyno.host import environments
from inferdyno.host.cpus import cpu_limits
from inferdyno.host.lock import host_lock
from inferdyno.host.provenance import describe_machine
from inferdyno.host.workers import Worker, WorkerError
from inferdyno.measuring.engines import ALL, Engines, Offer
from inferdyno.measuring.options import AnyPath, Options, Settings, check_options
from inferdyno.models.conversion.converter import Converter
from inferdyno.spec import messages
from inferdyno.spec.catalog import RECIPES
from inferdyno.spec.errors import UnavailableError, UnsupportedError, UsageError
from inferdyno.spec.hardware import DeviceTest, HardwareTest
from inferdyno.spec.plan import Failure, Progress
from inferdyno.spec.target import Device, Target
from inferdyno.store.writer import claiming, new_folder

REPORT = "hardware.txt"
_TIMEOUT_S = 600.0
"""TensorRT may build for minutes."""
_FETCHES = 5
_TURN = messages.TimeSlice(rewarm_ns=200_000_000, calls=1000, budget_ns=100_000_000)


@dataclass(frozen=True)
class _Bench:
    """What the tests of all devices share."""

    network: Callable[[int], Network]
    converter: Converter
    threads: int
    scratch: Path
    logs: Path
    progress: Callable[[Progress], None]

    def watch(self, offer: Offer, device: Device, target: Target, network: Network) -> Seen:
        """Through the very requests that a run makes."""
        workload = network.workload
        (artifact,) = self.converter.provide(
            workload,
            formats=offer.traits.formats,
            precision=target.precision,
            casts=device.casts,
            environment=offer.environment,
            calibration=None,
            timeout_s=_TIMEOUT_S,
            log_folder=self.logs,
            announce=lambda text: self.progress(Progress(text)),
        )
        self.converter.close()
        ports, files = workload.source.inputs, workload.input_files
        saved = Path(tempfile.mkdtemp(dir=self.scratch), "outputs.npz")
        log = self.logs / f"{target.engine}-{target.device.replace(':', '-')}.log"
        with Worker(offer.environment, log, threads=target.threads) as worker:
            worker.ask(messages.Prepare(target.engine), _TIMEOUT_S)
            load = messages.LoadCase("model", target, artifact, ports, files, cpu_limits())
            worker.ask(load, _TIMEOUT_S)
            outputs, calls = [], []
            for _ in range(_FETCHES):
                calls.append(worker.ask(messages.SaveOutputs(str(saved)), _TIMEOUT_S))
                with np.load(saved) as arrays:
                    outputs.append(arrays["0"])
            call_ns = worker.ask(_TURN, _TIMEOUT_S).median_ns
            return Seen(outputs, calls, call_ns, worker.ask(messages.Inspect(), _TIMEOUT_S))

    def test(self, offer: Offer, version: str, device: Device) -> DeviceTest:
        """In fp32, or in fp16 on a device that has nothing wider."""
        engine = offer.traits.name
        self.progress(Progress(f"Checking {engine} on {device.name}"))
        result = functools.partial(
            DeviceTest, engine, offer.environment.name, version, device.name, device.description
        )
        network = self.network(CPU_BATCH if device.name.endswith("cpu") else ACCELERATOR_BATCH)
        refusals: list[str] = []
        for precision in ("fp32", "fp16"):
            target = Target(engine, device.name, precision, self.threads)
            try:
                seen = self.watch(offer, device, target, network)
            except (UnsupportedError, UnavailableError) as error:  # No converter made its file.
                return (
                    result("failed", refusals[0]) if refusals else result("not checked", str(error))
                )
            except WorkerError as error:
                refusals.append(error.failure.reason)
                if error.failure.status != "unsupported":
                    break
            else:
                checks = check_device(seen, target, network.expected)
                failed = any(check.passed is False for check in checks)
                return result("failed" if failed else "passed", None, precision, checks)
        return result("failed", " ".join(dict.fromkeys(refusals)))


def _offers(settings: Settings) -> tuple[Engines, list[Offer]]:
    """Without `env`, those here and in every managed environment that is not a converter's."""
    converters = {recipe.name for recipe in RECIPES if not recipe.is_engine}
    managed = [each.name for each in environments.managed() if each.name not in converters]
    engines = Engines(settings.env or [environments.OWN_NAME, *managed])
    named = set(settings.engine) - {ALL}
    engines.check_names(named, "--engine")
    installed = (offer for offer in engines.every_offer() if offer.listing.installed)
    offers = [offer for offer in installed if not named or offer.traits.name in named]
    engines.describe_all(offers)
    return engines, offers


def _tests(
    bench: _Bench, engines: Engines, offers: list[Offer], only: str | None
) -> Iterator[DeviceTest]:
    done: set[tuple[object, ...]] = set()
    for offer in offers:
        name, info = offer.traits.name, engines.describe(offer)
        if isinstance(info, Failure):
            absent, env = info.status == "unavailable", offer.environment.name
            if (name, info.reason) not in done:
                done.add((name, info.reason))
                yield DeviceTest(
                    name, env, None, None, "", "not checked" if absent else "failed", info.reason
                )
            continue
        for device in info.devices:
            wanted = only is None or only.removesuffix(":0") == device.name
            if wanted and (name, info.version, device) not in done:
                done.add((name, info.version, device))
                yield bench.test(offer, info.version, device)


def selftest_hardware(
    *,
    engine: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    env: AnyPath | None = None,
    run_dir: AnyPath | None = None,
    progress: Callable[[Progress], None] | None = None,
    **others: object,
) -> HardwareTest:
    """Check every device of every installed engine, or those named, and write a short report.

    The checks are of its outputs, of what it says that it ran on, that a call waits for it, and
    that its own clock agrees with the host's. Nothing is downloaded. `others` are the flags of
    the usual self-test that were given, which are refused.
    """
    if others:
        raise UsageError(f"--hardware takes no --{min(others)}. Leave out one of the two.")
    given = {"engine": engine, "device": device, "threads": threads, "env": env}
    settings = check_options({**given, "run_dir": run_dir, "progress": progress}, Options)
    machine, (engines, offers) = describe_machine(), _offers(settings)
    with claiming(settings.run_dir):
        if settings.run_dir and settings.run_dir.is_dir() and any(settings.run_dir.iterdir()):
            raise UsageError(f"{settings.run_dir} is not empty. Name another --run-dir.")
        folder = (settings.run_dir or new_folder("hardware")).absolute()
        (logs := folder / "logs").mkdir(parents=True)
    with (
        host_lock(settings.progress),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        Converter() as converter,
    ):
        network = functools.cache(lambda batch: write_network(batch, Path(scratch)))
        cores = threads or machine.usable_cores
        bench = _Bench(network, converter, cores, Path(scratch), logs, settings.progress)
        only = next(iter(settings.device), None)
        tests = tuple(_tests(bench, engines, offers, only))
    result = HardwareTest(machine, tests, str(folder / REPORT))
    Path(result.report).write_text(report_text(result), encoding="utf-8")
    return result
