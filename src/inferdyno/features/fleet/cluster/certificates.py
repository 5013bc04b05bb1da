"""A fleet's own certificate authority, and a certificate for each of its three roles."""

from __future__ import annotations

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, get_args

from inferdyno.host.extras import require
from inferdyno.spec.errors import UsageError

Role = Literal["scheduler", "worker", "client"]
AUTHORITY = "ca.pem"
_VALID = timedelta(days=5 * 365)
_CLOCK_SLACK = timedelta(days=2)


def role_files(folder: Path, role: Role) -> tuple[Path, Path, Path]:
    """The authority's certificate, the role's own, and its key."""
    return folder / AUTHORITY, folder / f"{role}.pem", folder / f"{role}.key"


def is_key(file: Path) -> bool:
    """Whether it is one of the private keys that `fleet init` writes."""
    return file.suffix == ".key" and file.stem in get_args(Role)


def _contents() -> dict[str, bytes]:
    require("cryptography", "fleet", "Making certificates")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID

    now, pem, fleet = datetime.now(UTC), serialization.Encoding.PEM, os.urandom(4).hex()
    signer = ec.generate_private_key(ec.SECP256R1())

    def name(role: str) -> x509.Name:
        return x509.Name.from_rfc4514_string(f"CN=inferdyno fleet {fleet} {role}")

    def certify(role: str, key: ec.EllipticCurvePrivateKey, *extensions: Any) -> bytes:
        builder = x509.CertificateBuilder(
            issuer_name=name("authority"),
            subject_name=name(role),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=(now - _CLOCK_SLACK).replace(tzinfo=None),
            not_valid_after=(now + _VALID).replace(tzinfo=None),
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(signer, hashes.SHA256()).public_bytes(pem)

    contents = {AUTHORITY: certify("authority", signer, x509.BasicConstraints(True, 0))}
    for role in get_args(Role):
        key = ec.generate_private_key(ec.SECP256R1())
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        uses += [] if role == "client" else [ExtendedKeyUsageOID.SERVER_AUTH]
        contents[f"{role}.pem"] = certify(
            role, key, x509.BasicConstraints(False, None), x509.ExtendedKeyUsage(uses)
        )
        contents[f"{role}.key"] = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    return contents


def make_certificates(folder: Path) -> list[Path]:
    """The authority's own key is never written, so no more certificates can be made for it."""
    contents = _contents()
    if taken := [name for name in contents if os.path.lexists(folder / name)]:
        raise UsageError(
            f"{folder} already holds {taken[0]}, which is never overwritten. Name another folder."
        )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in contents.items():
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            mode = 0o600 if name.endswith(".key") else 0o644
            with open(os.open(folder / name, flags, mode), "wb") as file:
                file.write(content)
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Name another.") from error
    return [folder / name for name in contents]
