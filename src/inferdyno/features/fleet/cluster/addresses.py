"""Where a fleet may listen and connect. Nothing here touches the network, not even DNS."""

from __future__ import annotations

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferdyno.features.fleet.cluster.certificates import Role, role_files
from inferdyno.host.extras import require
from inferdyno.spec.errors import UsageError
from inferdyno.spec.fleet import DEFAULT_PORT

LOOPBACK = "127.0.0.1"
_HOST = r"\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_.-]+"
_ADDRESS = re.compile(rf"(?:(tcp|tls)://)?({_HOST})(?::([0-9]{{1,5}}))?/?")
_MAX_PORT = 65535


@dataclass(frozen=True)
class Endpoint:
    """A checked address, and Dask's `Security` for it. The host of IPv6 is in brackets."""

    protocol: str
    host: str
    port: int
    security: Any

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """Only a literal address counts: a name could come to mean anything."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def _check_host(host: str, port: int, *, secure: bool) -> str:
    host = f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
    host = LOOPBACK if host.lower() == "localhost" else host
    if not re.fullmatch(_HOST, host) or not 0 <= port <= _MAX_PORT:
        raise UsageError(f"'{host}' with port {port} is no address. Write it as in 10.0.0.5:8786.")
    if not secure and not is_loopback(host):
        raise UsageError(
            f"{host} is not a loopback address, and anyone who can reach a fleet can run code on "
            "its machines. Make certificates with `inferdyno fleet init`, then add --tls FOLDER."
        )
    if not host.strip("[]:.0"):
        raise UsageError(f"{host} stands for every address. Give the one on the lab's network.")
    return host


def _security(tls: Path | None, roles: tuple[Role, ...], *, configured: bool = False) -> Any:
    """With no folder, a `tls://` address takes the certificates in Dask's own configuration."""
    distributed = require("distributed", "fleet", "A fleet")
    files: dict[str, str] = {}
    for role in roles if tls else ():
        assert tls is not None
        paths = role_files(tls, role)
        if absent := [path.name for path in paths if not path.is_file()]:
            raise UsageError(
                f"{tls} lacks {' and '.join(absent)}. Copy from the folder that "
                "`inferdyno fleet init` made."
            )
        names = ("tls_ca_file", f"tls_{role}_cert", f"tls_{role}_key")
        files |= dict(zip(names, map(str, paths), strict=True))
    security = distributed.Security(require_encryption=bool(tls) or configured, **files)
    if "client" not in roles:  # A machine looks at the fleet before it joins.
        security.tls_client_cert = security.tls_worker_cert
        security.tls_client_key = security.tls_worker_key
    try:
        context = security.get_connection_args(roles[0])["ssl_context"]
    except (OSError, ssl.SSLError) as error:
        raise UsageError(
            f"The certificates in {tls or 'the Dask configuration'} cannot be used ({error}). "
            "Copy them again, all from one `inferdyno fleet init`."
        ) from error
    if configured and context is None:
        raise UsageError("A tls:// address needs a certificate. Add --tls FOLDER.")
    return security


def listening_at(host: str, port: int, tls: Path | None, *roles: Role) -> Endpoint:
    """For a scheduler. Port 0 is any free one."""
    host = _check_host(host, port, secure=tls is not None)
    return Endpoint("tls" if tls else "tcp", host, port, _security(tls, roles))


def reaching(address: str, tls: Path | None, role: Role) -> Endpoint:
    """A scheduler's address as the user gave it."""
    match = _ADDRESS.fullmatch(address)
    if match is None:
        raise UsageError(f"'{address}' is no address. Write it as in tls://10.0.0.5:8786.")
    if match[1] == "tcp" and tls:
        raise UsageError(f"{address} is unencrypted. Write tls:// for tcp://, or leave out --tls.")
    secure, port = bool(tls) or match[1] == "tls", int(match[3] or DEFAULT_PORT)
    host = _check_host(match[2], port, secure=secure)
    security = _security(tls, (role,), configured=secure and not tls)
    return Endpoint("tls" if secure else "tcp", host, port, security)


def worker_host(scheduler: Endpoint, host: str | None, port: int) -> str | None:
    """Where a worker listens. None is the address by which it reaches the scheduler."""
    checked = _check_host(host or LOOPBACK, port, secure=scheduler.protocol == "tls")
    return checked if host else scheduler.host if is_loopback(scheduler.host) else None
