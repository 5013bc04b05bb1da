"""All four engines and their vendors' converters, in the managed environments."""

import shutil
from pathlib import Path

import gguf
import pytest

import inferdyno
from inferdyno.store.journal import read_journal

pytestmark = pytest.mark.route
MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
QUICK = {"prompt_tokens": 96, "new_tokens": 32, "time": 0.01}


@pytest.fixture(scope="module")
def ranked(tmp_path_factory):
    for name in ("transformers", "onnxruntime-genai", "optimum-intel", "llamacpp"):
        inferdyno.env_add(name)
    try:
        flags = {"engine": "all", "precision": ["fp32", "int4"], **QUICK}
        return inferdyno.generate(MODEL, run_dir=tmp_path_factory.mktemp("run"), **flags)
    except inferdyno.UsageError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))


def test_float_engines_match_the_reference_and_four_bits_cost_fidelity(ranked):
    rows = {(row.engine, row.requested.precision): row for row in ranked.results}
    assert rows.pop(("torch", "int4")).status == "unsupported"
    assert [row.status for row in rows.values()] == ["ok"] * 7
    for (_, precision), row in rows.items():
        own = row.generation
        assert row.actual.precision == precision
        assert own.kl < 1e-5 if precision == "fp32" else 0.1 < own.kl < 1
        assert own.bits_per_weight == pytest.approx(32 if precision == "fp32" else 5.1, rel=0.06)
        assert own.over_limits == (() if precision == "fp32" else ("max-kl",))
        assert "slow-build" not in [warning.code for warning in row.warnings]
    assert ranked.exit_status == 0


def test_a_wrong_rope_base_is_a_mismatch(ranked, tmp_path):
    cases = read_journal(Path(ranked)).plan.cases
    right = next(c for c in cases if (c.target.engine, c.target.precision) == ("llamacpp", "fp32"))
    wrong = shutil.copy(right.artifact.path, tmp_path / "wrong.gguf")
    field = gguf.GGUFReader(wrong, "r+").fields["llama.rope.freq_base"]
    field.parts[field.data[0]][0] = 10_000
    run = inferdyno.generate(wrong, reference=MODEL, run_dir=tmp_path / "run", **QUICK)
    assert (run.results[0].status, run.exit_status) == ("mismatch", 4)


def test_an_older_checkpoint_converts_and_a_lacking_architecture_says_so(ranked, tmp_path):
    engines = ["llamacpp", "onnxruntime"]
    run = inferdyno.generate("hf:distilbert/distilgpt2", engine=engines, run_dir=tmp_path, **QUICK)
    converted, lacking = run.results
    assert converted.generation.kl < 1e-5
    assert (lacking.status, "lacks this architecture" in lacking.reason) == ("unsupported", True)
