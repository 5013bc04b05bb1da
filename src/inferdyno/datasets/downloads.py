"""Downloads one file over HTTP, going on from where an earlier attempt stopped."""

from __future__ import annotations

import hashlib
import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress

_BLOCK_BYTES = 1 << 20
_TIMEOUT_S = 60
_PARTIAL_CONTENT, _RANGE_NOT_SATISFIABLE = 206, 416


def _fetch(url: str, part: Path, progress: Callable[[Progress], None]) -> None:
    """`If-Range` makes the server start afresh if its file is not the one that we have part of."""
    version = part.with_suffix(".version")
    have = part.stat().st_size if part.exists() and version.exists() else 0
    headers = {"Range": f"bytes={have}-", "If-Range": version.read_text()} if have else {}
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, None, headers), None, _TIMEOUT_S
        )
    except urllib.error.HTTPError as error:
        if error.code != _RANGE_NOT_SATISFIABLE or not have:
            raise
        part.unlink()
        return _fetch(url, part, progress)
    have = have if response.status == _PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length", "")
    total = have + int(length) if length.isdecimal() else None
    with response, part.open("ab" if have else "wb") as file:
        version.unlink(missing_ok=True)
        if tag := response.headers.get("ETag") or response.headers.get("Last-Modified"):
            version.write_text(tag)
        started = time.monotonic()
        while block := response.read1(_BLOCK_BYTES):
            file.write(block)
            got = file.tell()
            left_s = total and (total - got) * (time.monotonic() - started) / (got - have)
            of = f" of {total / 1e6:,.0f}" if total else ""
            progress(Progress(f"Downloading the images: {got / 1e6:,.0f}{of} MB", left_s))
        if total is not None and file.tell() < total:
            raise ConnectionError(f"the connection closed after {file.tell():,} of {total:,} bytes")
    return None


def download(
    url: str, path: Path, sha256: str | None, progress: Callable[[Progress], None]
) -> None:
    """`path` appears once it is whole, and has that digest if one is given. Raises UsageError."""
    part = path.with_suffix(".part")
    try:
        _fetch(url, part, progress)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) or error
        raise UsageError(
            f"Cannot download {url}: {cause}. Check the address and the network, and run the "
            "command again: it goes on from where it stopped."
        ) from error
    with part.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    part.with_suffix(".version").unlink(missing_ok=True)
    if sha256 is not None and found != sha256.lower():
        part.unlink()
        raise UsageError(
            f"{url} has the SHA-256 {found}, not {sha256}, so it was deleted. Check the address, "
            "and run the command again."
        )
    part.replace(path)
