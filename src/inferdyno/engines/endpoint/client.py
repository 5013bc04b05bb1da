"""Requests to one server. It follows no redirect and uses no proxy, so the key goes only there."""

from __future__ import annotations

import functools
import json
import os
from time import perf_counter_ns
from typing import Any, NamedTuple

import urllib3

from inferdyno.engines.endpoint.stream import Arrival, Stream, error_text, read_stream
from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.generation import Server

_CONNECT_S = 10.0
_BLOCK_BYTES = 1 << 16
_MOST_BYTES = 64 << 20
_REASON_LENGTH = 200
_CHAT, _PLAIN = "/chat/completions", "/completions"


class Exchange(NamedTuple):
    """One request, as it went. It is read later, so that no other stream waits for that."""

    sent_ns: int
    ended_ns: int
    status: int | None
    arrivals: list[Arrival]
    broken: str | None
    resent: bool = False


class Client:
    def __init__(self, server: Server, connections: int) -> None:
        address = urllib3.util.parse_url(server.url)
        path = (address.path or "").rstrip("/") or "/v1"
        ending = next((one for one in (_CHAT, _PLAIN) if path.endswith(one)), "")
        self._base, self.is_chat = path[: len(path) - len(ending)], ending != _PLAIN
        self._server = server
        self._key = os.environ.get(server.key_variable or "", "").strip()
        self._headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        timeout = urllib3.Timeout(connect=min(_CONNECT_S, server.stall_s), read=server.stall_s)
        self._pool = urllib3.connection_from_url(
            server.url, maxsize=connections, timeout=timeout, retries=False
        )

    def _told(self, text: str) -> str:
        """Servers quote a key that they refuse, whole or by its ends."""
        words = text.replace(self._key, "[key]").split() if self._key else text.split()
        ends = [end for end in (self._key[:6], self._key[-4:]) if len(self._key) > 10]
        shown = ("[key]" if any(end in word for end in ends) else word for word in words)
        return " ".join(shown)[:_REASON_LENGTH].rstrip(".") + "."

    def exchange(self, method: str, path: str, body: bytes | None = None) -> Exchange:
        """Until the response ends, breaks, or sends no event for as long as a stall may last."""
        arrivals: list[Arrival] = []
        status, broken, size, response, resent = None, None, 0, None, False
        send = functools.partial(
            self._pool.urlopen, method, self._base + path, body, self._headers,
            redirect=False, preload_content=False,
        )  # fmt: skip
        stall_ns = self._server.stall_s * 1e9
        sent_ns = event_ns = perf_counter_ns()
        try:
            try:
                response = send()
            except urllib3.exceptions.ProtocolError:
                # A server may close a kept connection just as it is used again. The clock runs on.
                resent = True
                response = send()
            status = response.status
            blocks = (
                response.read_chunked()
                if response.chunked
                else iter(lambda: response.read1(_BLOCK_BYTES), b"")
            )
            for block in blocks:
                arrivals.append((now := perf_counter_ns(), block))
                size += len(block)
                event_ns = now if b"choices" in block else event_ns
                if now - event_ns > stall_ns or size > _MOST_BYTES:  # As with endless keep-alives.
                    raise urllib3.exceptions.TimeoutError
        except urllib3.exceptions.NewConnectionError as error:
            broken = f"Cannot connect: {error.__cause__ or error}"
        except urllib3.exceptions.TimeoutError:
            broken = f"It stalled for {self._server.stall_s:g} s. --case-timeout allows more"
        except (urllib3.exceptions.HTTPError, OSError) as error:
            broken = f"The connection broke: {error}"
        if response is not None:
            if broken:
                response.close()
            response.release_conn()
        return Exchange(sent_ns, perf_counter_ns(), status, arrivals, broken, resent)

    def post(self, body: bytes) -> Exchange:
        return self.exchange("POST", _CHAT if self.is_chat else _PLAIN, body)

    def read(self, exchange: Exchange) -> Stream:
        """A reply needs a finish reason, and no error."""
        stream = read_stream(exchange.arrivals)
        text = b"".join(data for _, data in exchange.arrivals).decode(errors="replace")
        error = exchange.broken or stream.error
        if exchange.status not in (200, None):
            error = f"HTTP {exchange.status}: {error_text(_document(text))}"
        elif not error and "data:" not in text:
            error = f"It sent no stream, but: {text}"
        elif not error and stream.finish_reason in (None, "error", "abort"):
            error = f"The stream ended with {stream.finish_reason or 'no finish reason'}"
        stream.error = error and self._told(error)
        return stream

    def only_model(self) -> str | None:
        """None if the server lists none. Raises UnavailableError."""
        exchange = self.exchange("GET", "/models")
        if exchange.status is None:
            raise UnavailableError(f"{self.read(exchange).error} Is the server running there?")
        listing = _document(
            b"".join(data for _, data in exchange.arrivals).decode(errors="replace")
        )
        entries = listing.get("data") if isinstance(listing, dict) else None
        names = [str(one.get("id")) for one in entries or () if isinstance(one, dict)]
        if len(names) > 1:
            raise UnavailableError(
                f"Name one of its {len(names)} models with --served-model: "
                f"{self._told(', '.join(names))}"
            )
        return names[0] if names else None


def _document(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
