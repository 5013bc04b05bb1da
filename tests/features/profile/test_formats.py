"""Each profiler's layouts, on small files written here."""

import gzip
import json
import re

import pytest
from support import profile_files as files
from support.profile_files import SAMPLES, node_event, run_event

from inferdyno.features.profile.readers import read_profile
from inferdyno.spec.errors import UsageError


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "unnamed"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_profile(path)

    return read


def devices(profile):
    return {name: (round(part.ms, 6), part.subgraphs) for name, part in profile.devices.items()}


def codes(profile):
    return [warning.code for warning in profile.warnings]


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_gives_its_total_however_it_was_saved(read, kind):
    text, total_ms = SAMPLES[kind]
    profile = read(text)
    assert (profile.status, profile.total_ms) == ("ok", total_ms and pytest.approx(total_ms))
    windows = text.replace("\n", "\r\n")
    for saved in (
        windows.encode("utf-8-sig"),
        windows.encode("utf-16"),
        text.encode("utf-16-be"),
        text.replace("\n", "\r\r\n").encode(),
        gzip.compress(text.encode()),
        text.rstrip("\n").encode(),
    ):
        assert read(saved) == profile


def test_a_tvm_row_is_placed_by_its_name_and_then_by_its_device_column(read):
    table = read(files.DRP_TABLE)
    assert devices(table) == {"drp-ai": (15, 2), "cpu": (1, 2)}
    assert [(k.count, k.shapes) for k in table.kernels][-1] == (2, None)
    assert table.unaccounted_ms == pytest.approx(0.1)
    csv = read(files.TVM_CSV)
    assert devices(csv) == {"cuda:1": (1.5, 1), "ethos_u": (0.5, 1)}
    assert [(k.op, k.counters) for k in csv.kernels] == [("nn_dense", {}), (None, {})]


def test_a_tvm_table_from_a_german_board_amid_its_console_output(read):
    german = files.DRP_TABLE.replace(", ", "; ").translate(str.maketrans(",.", ".,"))
    profile = read(f"root@board:~# ./app\n{files.DRP_TABLE}\x1b[32m{german}\x1b[0mdone: yes\n")
    assert (profile.total_ms, codes(profile)) == (pytest.approx(16), ["several-runs"])


def test_a_tvm_table_that_lost_a_row_says_so(read):
    lines = files.DRP_TABLE.splitlines(keepends=True)
    assert codes(read("".join(lines[:2] + lines[3:]))) == ["rows-missing"]


def test_a_relay_log_gives_each_function(read):
    main, first, _ = read(files.RELAY * 2).subgraphs
    assert (main.name, main.compiler, main.operators) == ("main", None, ("nn.softmax",))
    assert (first.compiler, first.operators) == ("mera_drp", ("nn.conv2d", "nn.relu", "nn.relu"))
    assert first.signature == "(%i: Tensor[(1, 3, 8, 8), float32]) -> Tensor[(1, 10), float16]"
    inlined = 'def @main(%x) {\n %1 = fn (%y, Compiler="dnnl", global_symbol="dnnl_0") {\n'
    found = read(inlined + "nn.relu(%y)\n};\n tanh(%1(%x))\n}").subgraphs
    assert [(s.name, s.operators) for s in found] == [("main", ("tanh",)), ("dnnl_0", ("nn.relu",))]


def test_nvprof_counts_launches_and_marks_copies(read):
    trace = read(files.NVPROF_TRACE)
    assert [(k.name, k.count, k.added) for k in trace.kernels] == [
        ("[CUDA memcpy HtoD]", 1, True),
        ("sum(int*, int*)", 2, False),
    ]
    assert (trace.per, trace.hardware) == ("log", "Tesla K80")
    assert devices(read(files.NVPROF_TRACE_CSV)) == {"cuda": (0.1, 1), "cuda:1": (0.9, 1)}
    two = read(files.NVPROF_OLD + files.NVPROF_SUMMARY)
    assert (two.total_ms, codes(two)) == (2000.25, ["several-runs"])


def test_counters_are_those_of_a_mean_launch_in_base_units(read):
    (kernel,) = read(files.NVPROF_METRICS).kernels
    assert (kernel.ms, kernel.count) == (None, 4)
    assert kernel.counters == {
        "warps_launched": 72,
        "sm_efficiency": 22.5,
        "l2_utilization": 4,
        "gld_throughput": 2048,
        "inst_issued": "<OVERFLOW>",
    }
    launches = '"Device","Context","Stream","Kernel","ipc","gld_efficiency"\n,,,,,%\n'
    (kernel,) = read(launches + '"K80 (0)","1","7","f",1,50\n"K80 (0)","1","7","f",2,70\n').kernels
    assert (kernel.count, kernel.counters) == (2, {"ipc": 1.5, "gld_efficiency": 60})
    assert read(files.NCU_DETAILS).kernels[0].counters == pytest.approx(
        {"Duration": 875e3, "Memory Throughput": 50, "Memory Throughput (byte/second)": 1e9}
    )
    raw = read(files.NCU_RAW)
    assert (raw.hardware, raw.kernels[0].counters["dram__bytes.sum"]) == ("A10", 2000)


def test_trtexec_layers_name_their_nodes_and_devices(read):
    profile = read(files.TRT_PROFILE)
    assert [k.nodes for k in profile.kernels] == [("w", "conv", "sig", "mul"), (), ("a", "b")]
    assert devices(profile) == {"cuda": (2, 1)}
    assert devices(read(files.TRT_OLD_LOG)) == {"cuda": (0.054, 1), "dla": (0.486, 1)}
    latency = read(files.TRT_LOG).latency_ms
    assert latency == {"min": 1, "max": 4, "mean": 2.5, "p50": 2, "p99": 3.9, "h2d_mean": 0.2}
    timing = read(files.TRT_TIMING).latency_ms
    assert (timing["p50"], timing["compute_mean"], timing["h2d_mean"]) == (5, 4, 0.5)
    assert "p90" not in timing


def test_openvino_layers_that_ran_are_averaged_over_infer_requests(read):
    found = [(k.name, k.ms, k.precision, k.added) for k in read(files.OPENVINO_CSV).kernels]
    assert found == [("conv", 2, "bf16", False), ("to_plain", 0.5, None, True)]
    assert read(files.OPENVINO_CSV.replace("Total;;;;1,500;1,500;", "")).total_ms == 2.5
    (kernel,) = read(files.OPENVINO_OLD_LOG).kernels
    assert (kernel.device, kernel.precision) == ("gpu", None)


def test_tflite_counts_the_regular_runs_of_the_primary_graph(read):
    profile = read(files.TFLITE_LOG)
    assert devices(profile) == {"xnnpack": (2, 1), "cpu": (1, 1)}
    assert (profile.split_by, profile.kernels[1].nodes) == (("WHILE",), ("a", "b", "c"))
    assert (profile.inferences, profile.latency_ms["mean"]) == (50, 3.1)
    assert devices(read(files.TFLITE_CSV)) == {"xnnpack": (0.25, 1), "gpu": (1, 1)}
    logcat = (
        f"01-02 03:04:05.678  12  12 I tflite  : {line}\n" for line in files.TFLITE_LOG.split("\n")
    )
    assert read("".join(logcat)) == profile
    unprofiled = read(files.TFLITE_LOG.partition("INFO: Profiling")[0])
    assert (unprofiled.total_ms, unprofiled.latency_ms["min"]) == (None, 2.85)


def test_a_trace_gives_a_loop_only_its_own_time(read):
    profile = read(files.ORT_TRACE)
    assert [(k.name, k.ms, k.count, k.added) for k in profile.kernels] == [
        ("first", 0.3, 1, False),
        ("copy", 0.05, 1, True),
        ("loop", 0.07, 1, False),
        ("inner", 0.08, 2, False),
    ]
    assert (profile.split_by, profile.unaccounted_ms) == (("Loop", "Add"), pytest.approx(0.1))
    assert read(json.dumps({"traceEvents": json.loads(files.ORT_TRACE)[::-1]})) == profile


@pytest.mark.parametrize(("first_us", "inferences", "total_ms"), [(900, 2, 0.1), (130, 3, 0.11)])
def test_a_trace_leaves_out_a_cold_first_and_an_unfinished_last_inference(
    read, first_us, inferences, total_ms
):
    events = []
    for start, length in ((0, first_us), (1000, 100), (2000, 100)):
        events += [node_event("a\tb", "Relu", start, length), run_event(start, length)]
    events.append(node_event("a\tb", "Relu", 3000, 5000))
    profile = read(json.dumps(events).replace("\\t", "\t"))
    assert (profile.inferences, profile.total_ms) == (inferences, pytest.approx(total_ms))
    assert ("warm-up-dropped" in codes(profile)) == (inferences == 2)


def trace_with(read, slow, gap_us=20_000):
    """Twelve inferences of a Conv and a Softmax. The eighth has the `slow` steps instead."""
    events = []
    for call in range(12):
        start = now = call * gap_us
        for op, length in slow if call == 7 else [("Conv", 400), ("Softmax", 10)]:
            events.append(node_event(op, op, now, length, thread=call))
            now += length
        events.append(run_event(start, now - start + 5))
    return read(json.dumps(events))


def test_a_stalled_inference_is_in_the_latency_and_in_no_kernel(read):
    profile = trace_with(read, [("Conv", 400), ("Softmax", 12_010)])
    assert {k.name: k.ms for k in profile.kernels} == pytest.approx({"Conv": 0.4, "Softmax": 0.01})
    assert (profile.inferences, profile.unaccounted_ms) == (11, pytest.approx(0.005))
    assert profile.latency_ms["mean"] == pytest.approx(1.415)
    assert codes(profile) == ["stalls"]


def test_an_inference_that_did_more_is_no_stall(read):
    profile = trace_with(read, [("Conv", 400), ("Softmax", 10), ("Gemm", 12_000)])
    assert (profile.inferences, profile.total_ms) == (12, pytest.approx(1.41))
    assert not profile.warnings


def test_a_stall_among_overlapping_inferences_is_kept_and_said(read):
    profile = trace_with(read, [("Conv", 400), ("Softmax", 12_010)], gap_us=300)
    assert (profile.inferences, profile.total_ms) == (12, pytest.approx(1.41))
    assert "include those stalls" in profile.warnings[0].message


def test_nodes_on_other_threads_are_not_nested(read):
    events = [node_event("a", "Relu", 0, 90), node_event("b", "Relu", 5, 60, thread=2)]
    profile = read(json.dumps([*events, run_event(0, 100)]))
    assert (profile.total_ms, profile.unaccounted_ms) == (pytest.approx(0.15), None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("======== Error: Application received signal 11\n", "signal 11"),
        (files.NVPROF_OLD + "======== Error: Application returned non-zero code 1\n", "code 1"),
        ("==7== Profiling result:\nNo kernels were profiled.\n", "No kernels"),
        ("==7== NVPROF is profiling\n==7== Warning: ERR_NVGPUCTRPERM - no\n", "ERR_NVGPUCTRPERM"),
        ("==PROF== Connected\n==WARNING== No kernels were profiled.\n", "No kernels"),
        (files.NCU_RAW + "==ERROR== The application returned an error code (9).\n", "code (9)"),
        ("&&&& RUNNING TensorRT.trtexec\n[E] No plugin\n&&&& FAILED TensorRT.trtexec", "No plugin"),
        ('[\n  { "count" : 0 }\n]\n', "nothing ran"),
        ("STARTING!\nERROR: Could not open 'm'.\nERROR: Benchmarking failed.\n", "Could not open"),
        ("[Step 1/11] Parsing\n[ ERROR ] No such device\n", "No such device"),
        (files.OPENVINO_OLD_LOG.replace("700", "0"), "nothing ran"),
        ("Name  Duration (us)  Percent\n----------\nSum\nTotal\n", "nothing ran"),
        (json.dumps([{**run_event(0, 5), "name": "model_loading_uri"}]), "No node ran"),
    ],
)
def test_a_failed_run_is_failed_and_has_no_time(read, text, reason):
    profile = read(text)
    assert (profile.status, profile.total_ms, profile.devices) == ("failed", None, {})
    assert reason in profile.reason


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        ("drp table", "750.0"),
        ("tvm csv", "1,50"),
        ("tvm json", "microsec"),
        ("nvprof summary", "(float*)\n"),
        ("nvprof summary", "./app\n"),
        ("nvprof trace", "2.0000ms      (1"),
        ("nvprof trace csv", "900.0,8"),
        ("nvprof metrics", "10.00%      30"),
        ("ncu raw", '"499'),
        ("ncu text", "30.00\n"),
        ("trtexec profile", "-nan }\n"),
        ("trtexec timing", "3}, "),
        ("trtexec log", "relu\n"),
        ("openvino csv", "3,000;3,000;\n"),
        ("tflite log", "IGEMM:0\n"),
        ("tflite log", "AllocateTensors/0\n"),
        ("onnxruntime trace", "inner_k"),
    ],
)
def test_a_cut_off_file_is_refused(read, kind, last):
    text = SAMPLES[kind][0]
    with pytest.raises(UsageError, match="unnamed is a cut-off"):
        read(text[: text.index(last) + len(last)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"Name,Age\nAda,36\n", "not a profile that inferdyno knows"),
        (bytes(range(256)) * 9, "not a profile that inferdyno knows"),
        (b"NVR\0\2\0\0\0", "ncu --import"),
        (b"SQLite format 3\0", "nvprof -i"),
        (b'{"traceEvents": [{"ph": "X", "cat": "cpu_op"}]}', "no events of ONNX Runtime's"),
        (files.TVM_CSV.replace("1500", "-15").encode(), "'-15', where a number of zero or more"),
        (files.TVM_CSV.replace("1500", "nan").encode(), "'nan', where a number"),
        (gzip.compress(files.DRP_TABLE.encode())[:-30], "cut-off"),
    ],
)
def test_other_files_get_one_clear_message(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("kind", "usual", "changed"),
    [
        ("tvm csv", "Duration (us)", "Duration （us）"),
        ("tvm csv", "Duration (us)", "Dauer"),
        ("tvm csv", "Duration (us)", "Duration (min)"),
        ("tvm csv", "Duration (us)", "Duration"),
        ("drp table", "Duration (us)", "Duration （us）"),
        ("tvm debug table", "Time(us)", "Time（us）"),
        ("tvm json", "Duration (us)", "Duration （us）"),
        ("exported csv", "Duration (us)", "Duration （us）"),
        ("nvprof csv", '"Time"', "Time （s）"),
        ("nvprof trace csv", "Duration", "Duration （us）"),
        ("ncu raw", "gpu__time_duration.sum", "gpu__time_duration.sum （us）"),
        ("ncu raw", "gpu__time_duration.sum", "Dauer"),
        ("ncu details", "Duration", "Duration （us）"),
        ("ncu details", "Metric Value", "Metric Value （us）"),
        ("ncu summary", "gpu__time_duration.sum", "GPU time"),
        ("openvino csv", "realTime (ms)", "realTime （us）"),
        ("openvino old log", "realTime", "realTime （us）"),
        ("tflite csv", "avg_ms", "avg_us"),
        ("tflite log", "avg ms", "avg （ms）"),
        ("trtexec log", "Time(ms)", "Time（ms）"),
    ],
)
def test_a_time_column_that_is_not_recognised_is_refused_by_name(read, kind, usual, changed):
    text = SAMPLES[kind][0].replace(usual, changed)
    with pytest.raises(UsageError, match=f"{re.escape(repr(changed))}.* not recognised. Name the"):
        read(text)


def test_json_whose_times_go_by_another_key_is_refused_by_name(read):
    with pytest.raises(UsageError, match="'timeUs' is not recognised"):
        read('[{"count": 4}, {"name": "conv", "timeUs": 6}]')
    event = {"cat": "inferdyno", "name": "a", "args": {"Duration （us）": 5, "Percent": 100}}
    with pytest.raises(UsageError, match="'Duration （us）' is not recognised"):
        read(json.dumps([event]))


@pytest.mark.parametrize(
    "text",
    [
        "Name       perf::TASK-CLOCK  PAPI_REAL_TIME\nfused_add  12  3\n----------\nSum  12  3\n",
        "Name,Argument Shapes,perf::CYCLES\nfused_add,float32[4],1200\n",
        "Name,Duration (us),Percent,inferdyno format,counter:time_active\nsum,,,1,5\n",
        files.NVPROF_METRICS_CSV,
        files.NCU_RAW.replace("gpu__time_duration", "gpu__time_start"),
        files.NCU_DETAILS.replace("Duration", "Maximum Sampling Interval"),
    ],
)
def test_counters_alone_need_no_time_column(read, text):
    profile = read(text)
    assert (profile.status, profile.total_ms) == ("ok", None)
    assert profile.kernels[0].counters


def test_a_text_file_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("inferdyno.features.profile.readers.text.MOST_BYTES", 2**20)
    with pytest.raises(UsageError, match="over 1 MiB"):
        read(files.NVPROF_OLD + "\n" * 2**22)


def test_a_row_of_totals_added_to_our_export_is_refused(read):
    text = "Name,Duration (us),Percent,inferdyno format\nsum,5,100,1\n"
    assert read(text).total_ms == 0.005
    with pytest.raises(UsageError, match="row of totals"):
        read(text + "Total,5,100,\n")
