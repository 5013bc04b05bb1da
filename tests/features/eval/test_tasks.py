"""Text classifiers, agreement without labels, and a user's own int8 file."""

import csv
import itertools
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from python_calamine import CalamineWorkbook
from support.labelled import colour_model, fragile_model, write_images
from support.mocks import codes
from support.model_files import noise, save_onnx, workload_of
from support.request_sets import text_model

import inferdyno
from inferdyno.analysis.pairing import float_counterpart
from inferdyno.features.eval.render.files import write_evaluation
from inferdyno.features.eval.render.section import section
from inferdyno.features.eval.render.terminal import show_accuracy
from inferdyno.features.eval.scoring import scored_model
from inferdyno.measuring.options import Settings
from inferdyno.models.conversion.calibration import calibration_samples
from inferdyno.spec.accuracy import Readout
from inferdyno.spec.quantizing import Task
from inferdyno.store.writer import claim
from inferdyno.worker.samples import _vector

QUICK = {"time": 0.01, "engine": "onnxruntime", "threads": 1}
TEXTS = [" ".join(words) for n in (1, 3, 5) for words in itertools.product("ab", repeat=n)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def voter():
    """It says YES where a text has more of the word b than of a."""
    text_model("voter", id2label={"0": "NO", "1": "YES"})
    graph = """g (int64[batch,sequence] input_ids) => (float[batch,2] y) {
        votes = Gather(table, input_ids)
        y = ReduceSum<keepdims=0>(votes, axes) }"""
    table = np.eye(8, dtype=np.float32)[:, 4:6].copy()
    return save_onnx("voter/text.onnx", graph, table=table, axes=np.array([1]))


def vote(text):
    return int(text.count("b") > text.count("a"))


def written(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


def planned(model, data, count=1000, **flags):
    """With each sample's class, and the first input's calibration samples."""
    with claim(Path("plan").absolute(), "tune", resume=False) as writer:
        planner = SimpleNamespace(settings=Settings(), writer=writer)
        tested = scored_model(planner, model, str(data), count, flags)
        samples = tested.workload.samples
        names = np.load(writer.arrays / samples.files).tolist()
        labels = np.load(writer.arrays / samples.labels).tolist() if samples.labels else ()
        apart = tested.calibration and calibration_samples(tested.calibration, tested.workload)[0]
    return tested.workload, dict(itertools.zip_longest(names, labels)), apart


def test_a_text_classifier_is_scored_on_texts_of_any_length(cli):
    rows = [f"{text},{('no', 'yes')[vote(text) ^ (n == 4)]}\n" for n, text in enumerate(TEXTS)]
    data = written("votes.csv", "sentence,label\n" + "".join(rows))
    flags = ("--engine", "onnxruntime", "openvino", "--time", 0.01, "--run-dir", "run")
    status, out, err = cli("eval", voter(), "--data", data, *flags)
    assert (status, "top-1 97.6% of 42 texts" in " ".join(out.split())) == (0, True), err
    assert "top-5" not in out
    assert [row.accuracy.change for row in inferdyno.read_run("run").results] == [None, 0]
    with open("run/results/samples.csv") as file:
        wrong = {row["rel_path"] for row in csv.DictReader(file) if row["top1_correct"] == "0"}
    assert wrong == {"line 6 of votes.csv"}


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("d.csv", "text,label\na,0\nb,1\n" + "b a b,1.0\n" * 2, "utf-8"),
        (
            "d.CSV",
            "My export\n\nId;Review; Sentiment\n1;a;No\n\n2;b;YES\n3;b;yes\n4;b;yes",
            "utf-16",
        ),
        ("d.tsv", "premise\thypothesis\tlabel\na\ta\t0\n" + "b\tb\t1\n" * 3, "utf-8-sig"),
        (
            "d.jsonl",
            '{"text": "a", "label": false}\n' + '{"Text": "b", "Label": true}\n' * 3,
            "utf-8",
        ),
        (
            "d.jsonl",
            '{"input_ids": [4], "label": 0}\n' + '{"input_ids": [5], "label": 1}\n' * 3,
            "utf-8",
        ),
    ],
)
def test_labels_are_read_as_people_save_them(name, content, encoding):
    workload, labels, apart = planned(voter(), written(name, content, encoding))
    assert (workload.task.kind, len(labels), len(apart)) == ("classes", 2, 2)
    # The first row, and only that, is of class 0. It is either scored or calibrated on.
    calibrated = sum(5 not in ids for ids in apart)
    assert list(labels.values()).count(0) + calibrated == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\n" + "a,maybe\n" * 4, r"'maybe' in line \d of d.csv .* \(no, yes\)"),
        ("text,label\n" + "a,2\n" * 4, r"numbers \(0 to 1\)"),
        ("text,label\n" + "a,0\nb,\n" * 8, "no label in line"),
        ("text,label\na,0\n,1\n", "line 3: it has no text"),
        ("text,label\na, b,0\n", "line 2: it has 3 cells"),
        ("words,label\na,0\n", "no column named text"),
        ("text,label\n", "lists no texts"),
    ],
)
def test_a_table_that_cannot_be_scored_is_refused_with_its_row(content, message):
    with pytest.raises(inferdyno.UsageError, match=message):
        planned(voter(), written("d.csv", content))


def test_swapped_labels_end_with_status_4_unless_there_are_too_few_to_tell():
    data = written("d.csv", "text,label\n" + "".join(f"{t},{1 - vote(t)}\n" for t in TEXTS))
    run = inferdyno.eval(voter(), data=data, **QUICK)
    assert (run.exit_status, "the two classes are swapped" in run.answer[-1]) == (4, True)
    few = inferdyno.eval(voter(), data=data, samples=1, **QUICK)
    assert (few.exit_status, "near-chance" in codes(few.results[0])) == (0, True)


def test_embeddings_without_labels_get_the_cosine_that_numpy_gives():
    import onnxruntime

    model, data = text_model("m"), written("t.txt", "\n".join(TEXTS))
    run = inferdyno.eval(model, data=data, precision=["fp32", "int8"], run_dir="run", **QUICK)
    reference, quantized = (row.accuracy for row in run.results)
    assert (reference.cosine, reference.change, quantized.samples) == (1, None, 21)

    def embeddings(path):
        session = onnxruntime.InferenceSession(path)
        for name in run.results[1].samples.files:
            words = TEXTS[int(name.split()[1]) - 1].split()
            ids = np.array([[2, *(4 + "ab".index(word) for word in words)]])
            feed = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
            mean = session.run(None, feed)[0][0].mean(axis=0)
            yield mean / np.linalg.norm(mean)

    cases = json.loads(Path("run/manifest.json").read_text())["plan"]["cases"]
    pairs = zip(*(embeddings(case["artifact"]["path"]) for case in cases[:2]), strict=True)
    assert quantized.change == pytest.approx(np.mean([a @ b for a, b in pairs]) - 1, abs=1e-5)
    assert quantized.change_low < quantized.change < quantized.change_high < 0
    assert "| Cosine | Same neighbour % |" in Path("run/results/table.md").read_text()
    header = Path("run/results/samples.csv").read_text().splitlines()[0]
    assert ("cosine" in header, "top1" in header) == (True, False)
    assert "Cosine against latency" in Path("run/report.html").read_text()


def test_padding_is_left_out_of_a_mean_embedding():
    tokens = np.array([[[1, 2], [3, 4], [90, 90]]])
    assert _vector(tokens, np.array([[1, 1, 0]]), Readout(is_embedding=True)).tolist() == [2, 3]


def test_a_collapse_on_a_flat_folder_is_plain_though_the_outputs_hardly_move():
    Path("flat").mkdir()
    for file in write_images(Path("images"), 12).glob("*/*"):
        file.rename(f"flat/{file.parent.name}-{file.name}")
    flags = {"data": "flat", "precision": ["fp32", "int8"], **QUICK}
    run = inferdyno.eval(fragile_model(Path("m.onnx")), **flags)
    reference, quantized = run.results
    share = np.mean([name.startswith("0") for name in quantized.samples.files])
    assert (quantized.accuracy.figure, quantized.accuracy.same_top) == ("same_top", share)
    assert (quantized.status, quantized.output_error < 0.02, run.exit_status) == (
        "mismatch",
        True,
        4,
    )
    assert reference.relative.verdict == "fastest"
    assert "predictions are the reference's" in run.answer[-1]


def half_file(path, gain):
    """As `colour_model`, in fp16, with its scores this many times as large."""
    text = """g (float[1,3,16,16] x) => (float[1,3] y) {
        mean = ReduceMean<keepdims=0>(x, axes)
        half = Cast<to=10>(mean)
        scores = MatMul(half, w)
        y = Cast<to=1>(scores) }"""
    return save_onnx(path, text, w=gain * np.eye(3, dtype=np.float16), axes=np.array([2, 3]))


@pytest.mark.parametrize(
    ("models", "tolerance", "status", "paired"),
    [
        (("net.onnx", "net_fp16.onnx"), None, "ok", "net"),
        (("net=net_fp16.onnx,net.onnx",), 0.1, "mismatch", "net.onnx"),
    ],
)
def test_the_users_lossy_file_is_judged_by_its_paired_change(models, tolerance, status, paired):
    colour_model(Path("net.onnx"))
    half_file(Path("net_fp16.onnx"), 3)
    run = inferdyno.eval(*models, data=write_images(Path("images")), tolerance=tolerance, **QUICK)
    row = run.results[1]
    assert (row.status, row.accuracy.change, row.accuracy.paired_with) == (status, 0, paired)
    assert row.latency_ms.typical
    assert "outputs-unchecked" not in codes(row)


@pytest.mark.parametrize(
    ("names", "changes", "expected"),
    [
        (("fp32", "int8"), {}, 0),
        (("cats", "Dogs-v2", "dogs_v2.quant"), {}, 1),
        (("cats", "dogs_int8"), {}, None),
        (("cats", "dogs", "int8"), {}, None),
        (("fp32", "int8"), {"flops": 10**6}, None),
    ],
)
def test_files_are_paired_only_where_they_are_clearly_one_model(names, changes, expected):
    base = workload_of(colour_model(Path("m.onnx")))
    *full, lossy = (replace(base, model=name, sha256=name) for name in names)
    workloads = [*full, replace(lossy, source=replace(base.source, precision="int8"), **changes)]
    cases = [SimpleNamespace(workload=n, reference=n) for n in range(len(names))]
    plan = SimpleNamespace(workloads=workloads, cases=cases, workload_of=workloads.__getitem__)
    journal = SimpleNamespace(plan=plan)
    assert (float_counterpart(journal, len(full)), float_counterpart(journal, 0)) == (
        expected,
        None,
    )


@pytest.mark.parametrize(
    ("outputs", "flags", "expected"),
    [
        ({"last_hidden_state": "1,2,4", "sentence_embedding": "1,8"}, {}, Task("embedding", 1)),
        ({"pooler_output": "1,8", "last_hidden_state": "1,2,4"}, {}, Task("embedding", 1)),
        ({"embedding": "1,8", "logits": "1,8"}, {}, Task("classes", 1)),
        ({"y": "1,8"}, {}, Task("classes")),
        ({"y": "1,8"}, {"task": "embedding"}, Task("embedding")),
        ({"logits": "1,2,4"}, {}, None),
        ({"scores": "1,8", "boxes": "1,2,4"}, {}, None),
        ({"start_logits": "1,8", "end_logits": "1,8"}, {}, None),
        ({"y": "1,2,2,2"}, {}, None),
    ],
)
def test_the_task_follows_from_the_outputs_or_is_refused(outputs, flags, expected):
    ports = ", ".join(f"float[{shape}] {name}" for name, shape in outputs.items())
    nodes = " ".join(f"{name} = Reshape(x, to_{name})" for name in outputs)
    shapes = {f"to_{name}": np.array(shape.split(","), int) for name, shape in outputs.items()}
    model = save_onnx("m.onnx", f"g (float[batch,8] x) => ({ports}) {{ {nodes} }}", **shapes)
    np.save("rows.npy", rows := noise(10, 8))
    if expected is None:
        with pytest.raises(inferdyno.UsageError, match="not a score for each class or an embed"):
            planned(model, "rows.npy")
        return
    workload, samples, apart = planned(model, "rows.npy", **flags)
    others = [n for n in range(10) if f"rows.npy[{n}]" not in samples]
    assert workload.task == expected
    assert sorted(apart[:, 0].tolist()) == sorted(rows[others].tolist())


def test_every_table_says_that_weights_are_random(capsys):
    from inferdyno.cli.output import show

    saved = inferdyno.read_run(Path(__file__).parents[2] / "store/samples/format-1/eval")
    rows = (replace(r, accuracy=replace(r.accuracy, random_weights=True)) for r in saved.results)
    run = replace(saved, results=tuple(rows), run_dir=".")
    write_evaluation(run)
    show(show_accuracy(run))
    book = CalamineWorkbook.from_path("results/frm_onnx_results.ods")
    texts = [
        capsys.readouterr().out,
        str(section([run]).blocks[0]),
        *(Path("results", name).read_text() for name in ("table.md", "table.tex")),
        *(str(book.get_sheet_by_name(name).to_python()) for name in ("RunInfo", "Summary")),
    ]
    assert ["random weights" in text for text in texts] == [True] * 6


def test_calibrating_on_the_scored_file_is_said():
    data = Path(written("d.txt", "a b\nb a\nb b\n"))
    with claim(Path("plan").absolute(), "tune", resume=False) as writer:
        planner = SimpleNamespace(settings=Settings(calibration=data), writer=writer)
        tested = scored_model(planner, voter(), str(data), 10, {})
    assert [notice.code for notice in tested.calibration_notices] == ["calibrated-on-samples"]
