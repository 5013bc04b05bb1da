"""A run as one timestamped tarball, and back."""

from __future__ import annotations

import io
import json
import tarfile
import tempfile
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from inferdyno.analysis.evidence import Evidence
from inferdyno.datasets.archives import unpack
from inferdyno.measuring.summary import summarise
from inferdyno.reading.operator_csv import NotResultsError
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import PAGE, Run
from inferdyno.store.journal import ARRAYS, EVENTS, MANIFEST, is_run_folder, read_journal

_SUFFIX = ".tar.gz"
_RUN = "run"


def is_archive(path: Path) -> bool:
    """By its name alone."""
    return path.name.lower().endswith(_SUFFIX) and not path.is_dir()


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def _provenance(run: Run) -> dict[str, object]:
    return {
        "machine": run.machine and asdict(run.machine),
        "command": {"repeat": run.repeat, "started": run.started, "seed": run.seed},
        "engines": sorted({f"{r.engine} {r.engine_version} in {r.env}" for r in run.results}),
        "models": {row.model: row.model_sha256 for row in run.results},
    }


def write_archive(run: Run, folder: Path) -> Path:
    """A new file in `folder`, with `provenance/`, `logs/`, `results/` and the raw `run/`."""
    source = Path(str(run.run_dir))
    path = folder / f"results_{datetime.now(UTC):%Y%m%dT%H%M%SZ}{_SUFFIX}"
    members = {"logs": "logs", "results": "results", PAGE: f"results/{PAGE}"}
    members |= {name: f"{_RUN}/{name}" for name in (MANIFEST, EVENTS, ARRAYS)}
    try:
        with tarfile.open(path, "x:gz", compresslevel=6) as tar:
            for name, facts in _provenance(run).items():
                text = json.dumps(facts, indent=1).encode()
                member = tarfile.TarInfo(f"provenance/{name}.json")
                member.size, member.mtime = len(text), int(datetime.now(UTC).timestamp())
                tar.addfile(member, io.BytesIO(text))
            for name, place in members.items():
                if (source / name).exists():
                    tar.add(source / name, place, filter=_anonymous)
    except OSError as error:
        if not isinstance(error, FileExistsError):
            path.unlink(missing_ok=True)
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. The run is whole in {source}; repeat with "
            "--resume --archive --run-dir from another folder."
        ) from error
    return path


def read_archive(path: Path) -> Run:
    """The run that `write_archive` packed."""
    with tempfile.TemporaryDirectory() as folder:
        unpack(path, Path(folder))
        if not is_run_folder(Path(folder, _RUN)):
            raise NotResultsError(
                f"{path} holds no run. Name an archive that `eval --archive` wrote."
            )
        run = summarise(Evidence(read_journal(Path(folder, _RUN))))
    return replace(run, run_dir=str(path.absolute()))
