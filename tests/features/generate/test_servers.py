"""`generate --endpoint` on mock servers with the faults that mislead other tools."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.mock_server import TEMPLATE_TOKENS, serving

import inferdyno
from inferdyno.engines.endpoint.client import Exchange
from inferdyno.engines.endpoint.generator import Endpoint
from inferdyno.features.generate.analysis import generation_outcome
from inferdyno.features.generate.analysis_replies import ServerRecord
from inferdyno.spec.errors import UnavailableError
from inferdyno.spec.generation import Replies, Reply, Server
from inferdyno.spec.target import Target

KEY = "right-key-0123456789"
ONCE = {"new_tokens": 16, "time": 0.01}


@pytest.fixture(scope="module")
def server():
    with serving() as mock:
        yield mock


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def connect(url, *, key=None, stall_s=5.0, tokens=16, **options):
    texts = ("one two three", "four five")
    return Endpoint(
        Server(url, None, key, 128, tokens, stall_s, texts), Target("", options=options)
    )


def reply_from(endpoint):
    return endpoint.judge(endpoint.send(endpoint.body(0)))[0]


def scripted(server, *pieces, tokens):
    """Judges a stream whose pieces came at these milliseconds, so that no clock has a say."""

    def event(delta):
        return f"data: {json.dumps({'choices': [{'delta': delta}]})}\r\n\r\n".encode()

    ending = b'data: {"choices": [{"finish_reason": "length"}]}\n\n'
    arrivals = [(int(ms * 1e6), event(delta)) for ms, delta in pieces]
    arrivals.append((arrivals[-1][0], ending))
    halves = [(at, half) for at, data in arrivals for half in (data[:9], data[9:])]
    return connect(server.url(), tokens=tokens).judge(Exchange(0, halves[-1][0], 200, halves, None))


def test_only_a_chunk_with_a_token_stops_the_clock_and_reasoning_is_one(server):
    pieces = [(1, {"role": "assistant", "content": ""}), (50, {"reasoning_content": "a"})]
    reply, gaps = scripted(
        server, *pieces, (60, {"content": "b"}), (80, {"content": "c"}), tokens=3
    )
    assert (reply.first_ms, reply.first_visible_ms, reply.token_ms) == (50, 60, 15)
    assert gaps == [10, 20]


def test_tokens_without_text_take_their_time_too(server):
    pieces = [(50 + 10 * n, {"content": "ab" if n < 2 else ""}) for n in range(9)]
    reply, _ = scripted(server, *pieces, tokens=9)
    assert (reply.token_ms, reply.events) == (10, 9)


def test_a_queue_that_grows_a_little_in_every_turn_is_overload():
    def record(*growths):
        found = ServerRecord.__new__(ServerRecord)
        turns = ([Reply("good", whole_ms=ms) for ms in (100, 100, 100 * g)] for g in growths)
        found.turns = [Replies(replies, None, (), 0) for replies in turns]
        return found

    assert record(1.3, 1.35, 1.3, 1.4).is_overloaded
    assert not record(1.3, 0.9, 1.6, 1.0).is_overloaded


@pytest.mark.parametrize("first", [1, 4])
def test_a_chunk_of_several_tokens_counts_as_several(server, first):
    pieces = [
        (50, {"content": "ab" * first}),
        (90, {"content": "ab" * 4}),
        (130, {"content": "ab" * 4}),
    ]
    assert scripted(server, *pieces, tokens=first + 8)[0].token_ms == pytest.approx(10)


@pytest.mark.parametrize(
    ("fault", "outcome", "reason"),
    [
        ("sound", "good", None),
        ("cache-by-default", "good", None),
        ("no-usage", "good", None),
        ("strict", "good", None),
        ("half-strict", "good", None),
        ("hangs-up", "good", None),
        ("cuts-prompts", "failed", "counted 50 of about 128"),
        ("always-cached", "cached", None),
        ("stops-early", "short", None),
        ("error-event", "failed", "The engine died"),
        ("cut-off", "failed", "no finish reason"),
        ("buffered", "failed", "all at once"),
        ("stalls", "failed", "stalled for 0.4 s"),
        ("keeps-alive", "failed", "stalled for 0.4 s"),
    ],
)
def test_each_reply_is_judged(server, fault, outcome, reason):
    stall_s, tokens = (0.4, 16) if reason and "stalled" in reason else (5.0, 100)
    reply = reply_from(connect(server.url(fault), stall_s=stall_s, tokens=tokens))
    assert reply.outcome == outcome
    assert reason in reply.reason if reason else reply.reason is None


def test_a_prompts_length_is_by_the_servers_count(server):
    assert reply_from(connect(server.url("splits-words"))).prompt_tokens == pytest.approx(
        128, abs=3
    )


def test_no_two_prompts_start_alike_even_in_two_runs_with_one_seed(server):
    bodies = [connect(server.url()).body(0) for _ in range(2) for _ in range(3)]
    starts = {tuple(json.loads(b)["messages"][0]["content"].split()[:5]) for b in bodies}
    assert len(starts) == len(bodies)


def test_options_are_fields_of_the_request_and_a_plain_path_takes_a_prompt(server):
    endpoint = connect(f"{server.url()}/completions", temperature="null", min_tokens="16")
    assert reply_from(endpoint).outcome == "good"
    path, _, body = server.requests[-1]
    assert path.endswith("/v1/completions")
    assert (body["min_tokens"], "temperature" in body, "prompt" in body) == (16, False, True)


@pytest.mark.parametrize(
    ("fault", "message"), [("two-models", "--served-model: small, large"), ("moved", "HTTP 307")]
)
def test_a_server_that_cannot_be_used_says_why_and_no_redirect_is_followed(server, fault, message):
    before = len(server.requests)
    with pytest.raises(UnavailableError, match=message):
        connect(server.url(fault))
    assert all(fault in path for path, _, _ in server.requests[before:])


def test_requests_that_were_sent_again_are_counted(server):
    rows = inferdyno.generate(endpoint=[server.url(), server.url("hangs-up")], **ONCE).results
    sound, hanging = ({notice.code: notice.message for notice in row.warnings} for row in rows)
    sent = sum(rows[1].generation.replies.values())
    assert f"on {sent} of {sent} requests" in hanging["requests-resent"]
    assert "requests-resent" not in sound


def test_lost_replies_are_shown_and_never_win(server, cli):
    urls = [server.url("sound", 30), server.url("refuses"), server.url("stops-early")]
    words = ("--new-tokens", 16, "--time", 0.01, "--concurrency", 4, "--run-dir", "run")
    status, out, _ = cli("generate", "--endpoint", *urls, *words)
    sound, refusing, short = inferdyno.read_run("run").results
    assert (status, sound.status, sound.relative.verdict) == (4, "ok", "fastest")
    assert sound.generation.replies == {"good": 4, "failed": 0, "short": 0, "cached": 0}
    assert sound.generation.served_prompt_tokens == 128 > TEMPLATE_TOKENS
    assert (sound.memory_mib.peak, sound.generation.kl) == (None, None)
    assert "no-noise-evidence" in [warning.code for warning in sound.warnings]
    for row in (refusing, short):
        assert (row.status, row.relative, row.generation.decode_tokens_per_s) == (
            "failed",
            None,
            None,
        )
        assert row.generation.failed_share > 0.1
    some_lost = replace(inferdyno.read_run("run"), results=(sound, refusing))
    assert generation_outcome(some_lost, None).status == 4
    assert "HTTP 429" in refusing.reason
    assert "at about 8 of 16 tokens" in " ".join(out.split())


@pytest.mark.route
def test_a_server_that_queues_is_slower_under_load_and_overloaded_at_a_rate(server):
    urls = [server.url("one-slot", 20, 1), server.url("sound", 20, 2)]
    queueing, batching = inferdyno.generate(endpoint=urls, concurrency=8, **ONCE).results
    assert batching.relative.verdict == "fastest"
    assert queueing.generation.total_tokens_per_s < batching.generation.total_tokens_per_s
    queueing, batching = inferdyno.generate(endpoint=urls, rate=80, **ONCE).results
    assert "overload" in [warning.code for warning in queueing.warnings]
    assert (queueing.generation.ttft_ms, batching.relative.verdict) == (None, "fastest")


def test_a_key_goes_only_to_its_server_and_is_never_stored(server, monkeypatch, cli):
    wrong = "wrong-key-9876543210"
    monkeypatch.setenv("RIGHT", KEY)
    monkeypatch.setenv("WRONG", wrong)
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent-0000")
    with serving() as other:
        urls = [server.url("locked"), server.url("locked", 7), other.url()]
        words = ("--api-key-env", "RIGHT", "WRONG", "none", "--new-tokens", 16, "--time", 0.01)
        _, out, said = cli("generate", "--endpoint", *urls, *words, "--run-dir", "run")
    assert [row.status for row in inferdyno.read_run("run").results] == ["ok", "unavailable", "ok"]
    assert "Put its key in WRONG" in " ".join(out.split())
    assert not any("Authorization" in headers for _, headers, _ in other.requests)
    stored = b"".join(file.read_bytes() for file in Path("run").rglob("*") if file.is_file())
    assert not any(key.encode() in stored + (out + said).encode() for key in (KEY, wrong))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("127.0.0.1:1", "is no address"),
        (f"http://me:{KEY}@127.0.0.1:1/v1", "put any key in INFERDYNO_API_KEY"),
        (f"http://127.0.0.1:1/v1?key={KEY}", "put any key in INFERDYNO_API_KEY"),
        (f"http://127.0.0.1:1/v1 --api-key-env {KEY}", "never the key itself"),
        ("http://127.0.0.1:1/v1 http://127.0.0.1:2/v1", "which endpoint may be sent a key"),
        ("http://127.0.0.1:1/v1 --precision int4", "not a server"),
        ("http://127.0.0.1:1/v1 --sustain 5", "cannot see inside a server"),
    ],
)
def test_bad_input_gets_one_message_with_no_key_in_it(words, message, cli, monkeypatch):
    monkeypatch.setenv("INFERDYNO_API_KEY", KEY)
    status, _, said = cli("generate", "--endpoint", *words.split())
    assert (status, message in " ".join(said.split()), KEY in said) == (2, True, False)
