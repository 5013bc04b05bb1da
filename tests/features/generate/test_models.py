"""`generate` on tiny language models, in the real OpenVINO."""

import json
import shutil

import pytest
from support.mocks import make_mock_environment
from support.tiny_language import CONTEXT, language_model

import inferdyno
from inferdyno import UsageError

SHORT = {"prompt_tokens": 24, "new_tokens": 20, "threads": 1}
ONCE = {**SHORT, "time": 0.01}


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    made = {
        "full": {"idle_layers": 6},
        "fine": {"levels": 127, "idle_layers": 2},
        "coarse": {"levels": 5},
        "wrong-base": {"base": 100},
        "stranger": {"tokenizer_seed": 1},
    }
    return {name: language_model(folder / name, **how) for name, how in made.items()}


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def ranked(forms, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("inferdyno.analysis.policy.Policy._until_goal", lambda *_: 0)
        patch.setattr("inferdyno.features.generate.analysis_pick.is_in_doubt", lambda *_: False)
        models = [forms[name] for name in ("coarse", "full", "fine", "wrong-base")]
        return inferdyno.generate(*models, run_dir=tmp_path_factory.mktemp("run"), **SHORT)


def test_the_pick_is_the_fastest_form_within_the_limit_on_kl(ranked, cli, tmp_path):
    coarse, full, fine, wrong = ranked.results
    assert [row.status for row in ranked.results] == ["ok", "ok", "ok", "mismatch"]
    assert full.generation.kl == 0 < fine.generation.kl < 0.01 < 0.05 < coarse.generation.kl
    assert coarse.generation.same_top_token < fine.generation.same_top_token
    assert coarse.generation.over_limits == ("max-kl",)
    assert {row.generation.reference for row in ranked.results} == {"full on openvino in fp32"}
    assert "KL from the reference" in wrong.reason
    assert wrong.generation.decode_tokens_per_s is None
    assert ranked.pick in (full, fine)
    assert ranked.answer[0].startswith(f"Ship {ranked.pick.model} on openvino")

    own = fine.generation
    assert (own.prompt_tokens, own.new_tokens, own.depth) == (24, 20, 34)
    assert own.decode_tokens_per_s == pytest.approx(1000 / fine.latency_ms.typical)
    assert own.prefill_tokens_per_s == pytest.approx(24_000 / own.ttft_ms)
    assert own.ttft_ms_low < own.ttft_ms < own.ttft_ms_high
    rows, weights = 2 * 400 + 2 * (8192 + 64), 64 * (2 * 400 + 4 * 8192)
    assert own.bits_per_weight == pytest.approx(8 + 32 * rows / weights, 1e-3)  # A scale a row.
    assert full.generation.bits_per_weight == pytest.approx(32, 1e-3)
    assert own.bandwidth_share > 0
    assert own.joules_per_token is None
    assert inferdyno.read_run(ranked.run_dir).results == ranked.results

    status, out, _ = cli("generate", "--resume", "--run-dir", ranked.run_dir)
    assert status == ranked.exit_status == 4  # A model that was named is a mismatch.
    assert "over KL" in out
    assert max(map(len, out.splitlines())) <= 80

    # Every engine was fed the same ids, and took its turns at the same depths.
    events = map(json.loads, (tmp_path / ranked.run_dir / "events.jsonl").read_text().splitlines())
    for timed in (event for event in events if event["event"] == "timed"):
        assert len({tuple(s["calls"] for s in p["slices"]) for p in timed["processes"]}) == 1
    files = (tmp_path / ranked.run_dir / "arrays").glob("tokens-*.npy")
    assert len({file.read_bytes() for file in files}) == 1


def test_nothing_within_the_limits_is_exit_status_1(forms):
    run = inferdyno.generate(forms["coarse"], reference=forms["wrong-base"], tolerance=9, **ONCE)
    assert (run.exit_status, run.pick, len(run.results)) == (1, None, 1)
    assert "is over --max-kl 0.05" in run.answer[0]


def test_a_declared_rope_base_is_a_mismatch_whatever_its_kl(tmp_path):
    first, second = (language_model(tmp_path / str(n), rope_theta=n) for n in (10_000, 500_000))
    (second / "openvino_model.xml").write_text((first / "openvino_model.xml").read_text() + "\n")
    run = inferdyno.generate(first, second, max_memory=1, **ONCE)
    assert run.results[1].status == "mismatch"
    assert "RoPE base is 500,000" in run.results[1].reason
    assert [warning.code for warning in run.warnings] == ["assumed-reference"]
    assert "over --max-memory" in run.answer[0]


def test_other_models_are_not_held_to_one_anothers_logits(forms):
    run = inferdyno.generate(forms["coarse"], forms["stranger"], max_kl=1, **ONCE)
    coarse, stranger = run.results
    assert (coarse.status, coarse.generation.kl, stranger.generation.kl) == ("ok", None, None)
    assert "outputs-unchecked" in [warning.code for warning in coarse.warnings]
    assert [warning.code for warning in run.warnings] == ["unlike-tokens"]
    assert ["without a --reference" in sentence for sentence in run.answer] == [True, True]
    assert run.exit_status == 1


def test_a_cache_that_is_not_reset_is_a_mismatch_even_with_no_reference(forms, tmp_path):
    env = make_mock_environment(tmp_path / "env")
    patch = "import openvino; openvino.InferRequest.reset_state = lambda self: None"
    (next((tmp_path / "env").rglob("site-packages")) / "stale.pth").write_text(patch)
    (row,) = inferdyno.generate(forms["coarse"], env=env, **ONCE).results
    assert (row.status, row.reason[:23]) == ("mismatch", "Its cache was not reset")


def test_what_cannot_fit_is_refused_before_it_loads(forms, monkeypatch):
    def reasons(**flags):
        return [
            row.reason for row in inferdyno.generate(forms["full"], dry_run=True, **flags).results
        ]

    fits, too_long = reasons(prompt_tokens=[CONTEXT - 128, CONTEXT - 127])
    assert fits is None
    assert "513 tokens, and the model takes 512" in too_long
    assert "stored in fp32" in reasons(precision="int4")[0]
    monkeypatch.setattr("inferdyno.features.generate.targets.free_memory_bytes", lambda: 1 << 20)
    assert "is free. Ask for a smaller --precision" in reasons()[0]


@pytest.mark.route
def test_compare_gates_each_token_and_the_first_and_the_outputs(forms):
    run = inferdyno.compare(forms["wrong-base"], forms["full"], same_outputs=True, **SHORT)
    (comparison,), (gate,) = run.comparisons, run.gates
    assert {name: one.verdict for name, one in comparison.metrics.items()} == dict.fromkeys(
        ("typical", "mean", "first-token"), "slower"
    )
    first = comparison.metrics["first-token"]
    assert first.base == pytest.approx(run.results[0].generation.ttft_ms)
    assert (gate.passed, run.exit_status) == (False, 1)


@pytest.mark.route
def test_an_interrupted_run_resumes_and_sustains_unless_its_model_changed(
    forms, tmp_path, monkeypatch
):
    monkeypatch.setattr("inferdyno.analysis.policy.Policy._until_goal", lambda *_: 0)
    model = shutil.copytree(forms["fine"], tmp_path / "model")

    def interrupt(progress):
        if "process 2" in progress.message:
            raise KeyboardInterrupt

    with pytest.raises(inferdyno.Interrupted):
        inferdyno.generate(model, run_dir="run", sustain=1, progress=interrupt, **SHORT)
    (row,) = inferdyno.generate(run_dir="run", resume=True).results
    assert (row.status, row.processes > 1, row.sustained.seconds >= 1) == ("ok", True, True)
    shutil.copy(forms["fine"] / "openvino_model.xml", model / "openvino_model.bin")
    with (model / "openvino_model.bin").open("ab") as file:
        file.write(bytes(4 << 20))
    with pytest.raises(UsageError, match="has changed since"):
        inferdyno.generate(run_dir="run", resume=True)


@pytest.mark.route
def test_models_that_do_not_fit_together_take_whole_processes_in_turn(forms, monkeypatch):
    monkeypatch.setattr("inferdyno.runner.replicate._MEMORY_SHARE", 0)
    for row in inferdyno.generate(forms["full"], forms["fine"], **ONCE).results:
        assert "not-interleaved" in [warning.code for warning in row.warnings]
        assert row.generation.ttft_ms


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("generate", "Name a language model"),
        ("generate absent.gguf", "does not exist"),
        ("generate owner/model", "write hf:owner/model"),
        ("generate http://127.0.0.1:1/v1", "put --endpoint before"),
        ("generate cut.gguf", "may be cut short"),
        ("generate empty", "no language model that an engine here reads"),
        ("generate two", "holds 2 models. Name one"),
        ("generate {full} --new-tokens 1", "from 2 to"),
        ("generate {full} --engine litert", "litert makes no tokens"),
        ("generate {full} --concurrency 4", "is for a server"),
        ("generate {full} --reference {stranger}", "tokenizer are not those of"),
        ("generate {full} --input-data picture.png", "is no text"),
        ("run {full}", "Measure it with `inferdyno generate`"),
        ("run cut.gguf", "Measure it with `inferdyno generate`"),
        ("run --precision int4", "only for language models"),
        ("compare {full} {fine} --concurrency 2", "not for language models"),
    ],
)
def test_bad_input_gets_one_message(words, message, forms, cli, tmp_path):
    for name in ("cut.gguf", "two/a.gguf", "two/b.gguf", "empty/notes", "picture.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"GGUF\3\0\0\0\7")
    status, _, said = cli(*(word.format(**forms) for word in words.split()))
    assert status == 2
    assert message in " ".join(said.split())
