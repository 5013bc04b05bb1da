"""The files that a plan needs, and making those from the cache again for `--resume`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from inferdyno.datasets.sources import locate
from inferdyno.host.folders import cache_folder
from inferdyno.measuring.flags import read_dims, read_shapes
from inferdyno.measuring.options import LoadOptions, Settings, check_options
from inferdyno.measuring.sources import export_again
from inferdyno.models.conversion import cache
from inferdyno.models.conversion.converter import Converter
from inferdyno.models.hub import snapshot_of
from inferdyno.models.language.converting import LanguageConverter
from inferdyno.models.language.opening import open_language_model
from inferdyno.models.sources import fingerprint, open_in, open_model
from inferdyno.spec.errors import UnavailableError, UnsupportedError, UsageError
from inferdyno.spec.plan import Case, Progress
from inferdyno.spec.side_files import side_files
from inferdyno.spec.workload import Workload
from inferdyno.store.journal import Journal
from inferdyno.store.writer import RunWriter

AFRESH = "Start a new run, without --resume."
_RECIPE = ("seed", "weights", "random_weights", "calibration", "case_timeout", "engine", "env")
"""The flags that exports and conversions depend on, beside the sizes."""


def files_used(journal: Journal) -> set[Path]:
    """The models and the folders of images that a run reads, in the cache or not."""
    plan = journal.plan
    names = [case.artifact.path for case in plan.cases if case.artifact]
    names += [workload.source.path for workload in plan.workloads]
    names += [workload.samples.folder for workload in plan.workloads if workload.samples]
    return {journal.path / name for name in names}


def _is_exported(path: Path) -> bool:
    return path.parent.parent.name == "exported" and cache.is_key(path.parent.name)


def _is_intact(workload: Workload) -> bool:
    """Two exports of a model differ in their bytes, so an export answers to its entry's record."""
    path = Path(workload.source.path)
    if _is_exported(path):
        return cache.read_entry(path.parent) is not None
    return fingerprint(path, workload.source.format) == workload.sha256


@contextlib.contextmanager
def _making(path: Path, progress: Callable[[Progress], None]) -> Iterator[None]:
    progress(Progress(f"Restoring {path}", lasting=True))
    lost = f"{path}, which the run needs, is gone or damaged"
    if cache.section_of(path) is None:
        raise UsageError(
            f"{lost}, and is not in this cache. Set INFERDYNO_CACHE as it was when the run began."
        )
    try:
        yield
    except (UsageError, UnsupportedError, UnavailableError, OSError) as error:
        raise UsageError(
            f"{lost}, and cannot be made again. {str(error).rstrip('.')}. "
            "Resume once that is mended, or start a new run, without --resume."
        ) from error


def _fetch_again(path: Path) -> None:
    # A download is skipped while there is a file of that name, however damaged.
    for file in (*(side_files(path) if path.is_file() else ()), path):
        cache.delete(file)
    if cache.section_of(path) == "hub":
        open_in(*snapshot_of(path))
    else:
        open_model(None)


def _export_again(path: Path, workload: Workload, journal: Journal, settings: Settings) -> None:
    manifest = journal.manifest
    models = manifest.arguments.get("models", ())
    export_again(path, models, settings, manifest.machine.inferdyno, workload.revision)


def _restore_source(workload: Workload, journal: Journal, settings: Callable[[], Settings]) -> None:
    path = Path(workload.source.path)
    section = cache.section_of(path)
    if section not in ("builtin", "hub") and not _is_exported(path):
        if not _is_intact(workload):
            raise UsageError(f"{path} has changed since {journal.path} began. {AFRESH}")
        return
    if journal.finished:
        # Nothing is measured, so it need not be there. A newer download does outdate the verdict.
        if section == "hub" and path.exists() and not _is_intact(workload):
            raise UsageError(f"{path} has changed since {journal.path} began. {AFRESH}")
        return
    with contextlib.suppress(UsageError):
        if _is_intact(workload):
            return
    with _making(path, settings().progress):
        if _is_exported(path):
            _export_again(path, workload, journal, settings())
        else:
            _fetch_again(path)
        if not _is_intact(workload):
            raise UsageError("The model has changed since the run began.")


def _restore_images(folder: Path, data: str | None, progress: Callable[[Progress], None]) -> None:
    """`locate` itself finds what is missing from an archive that it unpacked."""
    repair = functools.partial(locate, store=cache_folder() / "datasets", progress=progress)
    if folder.is_dir():
        with contextlib.suppress(UsageError):  # The archive may have gone, and not be needed.
            if data:
                repair(data)
        return
    with _making(folder, progress):
        if not (data and folder.is_relative_to(repair(data))):
            raise UsageError("The archive that --data names is not the one that it came from.")


def _convert_again(case: Case, writer: RunWriter, settings: Settings, converter: Converter) -> None:
    assert case.artifact is not None
    journal = writer.journal
    workload = journal.plan.workloads[case.workload]
    inputs = workload.input_files[: len(workload.source.inputs)]
    converter.remake(
        case.artifact,
        replace(
            workload,
            source=replace(workload.source, path=str(journal.path / workload.source.path)),
            input_files=tuple(str(journal.path / name) for name in inputs),
            requests=workload.requests
            and replace(workload.requests, file=str(journal.path / workload.requests.file)),
        ),
        release=journal.manifest.machine.inferdyno,
        environment=case.environment,
        # Commands that take images make their own samples.
        calibrations=[settings.calibration, *sorted(writer.scratch.glob("calibration-*.npz"))],
        timeout_s=settings.case_timeout,
        log_folder=writer.logs,
        announce=lambda text: settings.progress(Progress(text)),
    )


def _restore_language_models(writer: RunWriter, progress: Callable[[Progress], None]) -> None:
    journal, plan = writer.journal, writer.journal.plan

    def announce(text: str) -> None:
        progress(Progress(text, lasting=True))

    converter = LanguageConverter(writer.logs, None, announce)
    opened = functools.cache(functools.partial(open_language_model, announce=announce))
    for index, case in enumerate(plan.cases):
        workload = plan.workload_of(index)
        if not (case.artifact and workload.generation) or workload.generation.served:
            continue
        if (model := opened(workload.generation.source)).sha256 != workload.sha256:
            raise UsageError(f"{model.path} has changed since {journal.path} began. {AFRESH}")
        path = Path(case.artifact.path)
        needed = case.artifact.converter and index not in journal.failures and not journal.finished
        if needed and cache.read_entry(path.parent) is None:
            with _making(path, progress):
                if converter.provide(model, case.target).path != path:
                    raise UsageError("Its converter's version has changed.")


def restore_files(writer: RunWriter, progress: Callable[[Progress], None]) -> None:
    """Make again what the cache has lost. Raises UsageError for a file that cannot be as it was."""
    journal, plan = writer.journal, writer.journal.plan
    arguments = journal.manifest.arguments

    if any(workload.generation for workload in plan.workloads):
        _restore_language_models(writer, progress)
        return

    @functools.cache
    def settings() -> Settings:
        recipe = {name: arguments.get(name) for name in _RECIPE}
        recipe["shape"] = read_shapes("--shape", arguments.get("shape", ()))
        recipe["dim"] = read_dims("--dim", arguments.get("dim", ()))
        return check_options({**recipe, "progress": progress}, LoadOptions)

    # A finished run is checked too: its verdict must not stand for a model that has since changed.
    for workload in plan.workloads:
        if Path(workload.source.path).is_absolute():
            _restore_source(workload, journal, settings)
    if journal.finished:
        return
    for folder in {
        Path(workload.samples.folder) for workload in plan.workloads if workload.samples
    }:
        if cache.section_of(folder) == "datasets":
            _restore_images(folder, arguments.get("data"), progress)
    with Converter() as converter:
        for index, case in enumerate(plan.cases):
            if case.artifact is None or index in journal.failures:
                continue
            path = journal.path / case.artifact.path
            if case.artifact.converter and cache.is_key(path.parent.name):
                if cache.read_entry(path.parent) is None:
                    with _making(path, progress):
                        _convert_again(case, writer, settings(), converter)
            elif cache.section_of(path) == "hub" and not path.exists():
                with _making(path, progress):
                    _fetch_again(path)
            elif _is_exported(path) and cache.read_entry(path.parent) is None:
                with _making(path, progress):
                    _export_again(path, plan.workloads[case.workload], journal, settings())
            for name in (case.artifact.path, *plan.workload_of(index).input_files):
                if not (journal.path / name).exists():
                    raise UsageError(
                        f"{journal.path / name}, which the run needs, is gone. "
                        "Put it back, or start a new run, without --resume."
                    )
