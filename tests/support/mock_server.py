"""Servers in OpenAI's format with known delays and known faults, on the loopback address.

The path chooses one: /FIRST_MS/TOKEN_MS/FAULT/v1. Run as a script, it prints its port and serves.
"""

import asyncio
import contextlib
import json
import selectors
import threading

TEMPLATE_TOKENS = 12
_CHUNKED = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def _whole(status, document, headers=""):
    body = json.dumps(document).encode()
    return f"HTTP/1.1 {status} -\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _chunk(text):
    return f"{len(text.encode()):x}\r\n{text}\r\n".encode()


def _event(delta=None, finish=None, **more):
    choices = [] if delta is None else [{"delta": delta, "finish_reason": finish}]
    return f"data: {json.dumps({'choices': choices, **more})}\n\n"


class MockServer:
    def __init__(self):
        self.requests = []
        """The path, the headers and the body of each."""
        self.port = None
        self._starts, self._turn = set(), asyncio.Lock()

    def url(self, fault="sound", first_ms=6, token_ms=1):
        return f"http://127.0.0.1:{self.port}/{first_ms}/{token_ms}/{fault}/v1"

    async def _connection(self, reader, writer):
        answered = False
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = dict(line.split(": ", 1) for line in lines)
                body = await reader.readexactly(int(headers.get("Content-Length", 0)))
                began, path = asyncio.get_running_loop().time(), first.split()[1]
                self.requests.append((path, headers, json.loads(body or "{}")))
                if "hangs-up" in path and answered:
                    return
                await self._answer(writer, began, *self.requests[-1])
                answered = True

    def _refusal(self, fault, path, headers, body):
        if fault == "moved":
            return _whole(307, {}, f"Location: {self.url()}/chat/completions\r\n")
        if fault == "locked" and headers.get("Authorization") != "Bearer right-key-0123456789":
            return _whole(401, {"error": {"message": f"Bad key {headers.get('Authorization')}."}})
        if path.endswith("/models"):
            names = ["small", "large"] if fault == "two-models" else ["mock"]
            return _whole(200, {"data": [{"id": name} for name in names]})
        if fault == "strict" and "ignore_eos" in body:
            return _whole(400, {"error": {"message": "Unrecognized argument: ignore_eos"}})
        if fault == "half-strict" and "cache_prompt" in body:
            return _whole(400, {"message": "Extra inputs are not permitted"})
        if fault == "refuses" and len(self.requests) % 2:
            return _whole(429, {"error": {"message": "Too many requests"}})
        return None

    async def _answer(self, writer, began, path, headers, body):
        _, first_ms, token_ms, fault, *_ = path.split("/")
        if refusal := self._refusal(fault, path, headers, body):
            writer.write(refusal)
            return
        loop = asyncio.get_running_loop()
        async with self._turn if fault == "one-slot" else contextlib.nullcontext():
            began = loop.time() if fault == "one-slot" else began
            writer.write(_CHUNKED)
            held = []
            for at_ms, text in self._script(fault, float(first_ms), float(token_ms), body):
                if (wait_s := began + at_ms / 1000 - loop.time()) > 0:
                    await asyncio.sleep(wait_s)
                if writer.is_closing():
                    return
                (held.append if fault == "buffered" else writer.write)(_chunk(text))
            writer.write(b"".join(held) + b"0\r\n\r\n")

    def _script(self, fault, first_ms, token_ms, body):
        """Each piece of the stream, with when it is due."""
        words = (body.get("prompt") or body["messages"][0]["content"]).split()
        prompt_tokens = TEMPLATE_TOKENS + len(words) * (3 if fault == "splits-words" else 1)
        prompt_tokens = min(prompt_tokens, 50) if fault == "cuts-prompts" else prompt_tokens
        asked, start = body["max_tokens"], tuple(words[:5])
        hit = {
            "prefix-cache": start in self._starts,
            "cache-by-default": body.get("cache_prompt") is not False,
            "always-cached": asked > 1,
        }.get(fault)
        self._starts.add(start)
        first_ms /= 50 if hit else 1
        stops = fault in ("stops-early", "error-event") or (
            fault == "half-strict" and "ignore_eos" not in body
        )
        tokens = max(1, asked // 2) if stops else asked
        together = 4 if fault == "chunks" else 1
        yield 0, _event({"role": "assistant", "content": ""})
        for made in range(0, tokens, together):
            last = min(made + together, tokens) - 1
            channel = "reasoning_content" if fault == "reasons" and made < asked / 2 else "content"
            yield first_ms + token_ms * last, _event({channel: " tok" * (last + 1 - made)})
            if fault in ("stalls", "keeps-alive") and asked > 1:
                step_ms = 10 if fault == "keeps-alive" else 10_000
                yield from ((at, ": ping\n\n") for at in range(step_ms, 10_001, step_ms))
        if fault == "error-event":
            yield 0, 'data: {"error": {"message": "The engine died"}}\n\ndata: [DONE]\n\n'
        elif fault != "cut-off":
            cached = {"cached_tokens": prompt_tokens - 1 if hit and fault != "prefix-cache" else 0}
            usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
            counts = {} if fault == "no-usage" else {**usage, "prompt_tokens_details": cached}
            ending = _event({}, "length" if tokens == asked else "stop") + _event(usage=counts)
            yield 0, f"{ending}data: [DONE]\n\n"

    async def serve(self, ready):
        self.stopped = asyncio.Event()
        server = await asyncio.start_server(self._connection, "127.0.0.1", 0)
        self.port, self.loop = server.sockets[0].getsockname()[1], asyncio.get_running_loop()
        ready()
        await self.stopped.wait()
        server.close()

    def run(self, ready):
        """`select` wakes to the microsecond, and `epoll` only to the millisecond."""
        with asyncio.Runner(
            loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())
        ) as runner:
            runner.run(self.serve(ready))


@contextlib.contextmanager
def serving():
    server, ready = MockServer(), threading.Event()
    thread = threading.Thread(target=server.run, args=(ready.set,), daemon=True)
    thread.start()
    ready.wait()
    try:
        yield server
    finally:
        server.loop.call_soon_threadsafe(server.stopped.set)
        thread.join()


if __name__ == "__main__":
    mock = MockServer()
    mock.run(lambda: print(mock.port, flush=True))
