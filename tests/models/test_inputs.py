"""Shapes and values of inputs, made up or the user's. ONNX Runtime judges their validity."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy
from support.model_files import (
    arrays_of,
    noise,
    notices_of,
    onnx_model,
    run_onnx,
    save_onnx,
    shapes_of,
    workload_of,
    workloads_of,
)

from inferdyno.spec.errors import UsageError

IMAGE = "g (float[batch, 3, height, width] images) => (float y) { y = Relu(images) }"
TOKENS = """
g (int64[n, t] input_ids, int64[n, t] attention_mask, int64[n, t] token_type_ids) => (float y) {
    narrow = Cast<to = 6>(input_ids)
    flat = Flatten(narrow)
    y = Gather(table, flat)
}"""


@pytest.fixture
def image(tmp_path):
    return save_onnx(tmp_path / "image.onnx", IMAGE)


@pytest.fixture
def tokens(tmp_path):
    return save_onnx(tmp_path / "tokens.onnx", TOKENS, table=noise(7, 4))


def relu(tmp_path, declared):
    return save_onnx(
        tmp_path / "m.onnx", f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"
    )


def test_a_free_batch_and_sequence_are_assumed_and_said(tokens):
    workload = workload_of(tokens)
    assert set(shapes_of(workload).values()) == {(1, 128)}
    assert "n=1, t=128" in notices_of(workload)["assumed-shape"]
    assert workload.made_up_inputs
    assert all(Path(file).is_absolute() for file in workload.input_files)


def test_one_shape_sets_every_input_with_those_dimensions(tokens):
    for options in ({"shapes": {"input_ids": [2, 9]}}, {"dims": {"n": 2, "t": 9}}):
        workload = workload_of(tokens, **options)
        assert set(shapes_of(workload).values()) == {(2, 9)}
        assert workload.source.outputs[0].shape == (2, 9, 4)
        assert not workload.notices


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[?, 3, 8, 8]", (1, 3, 8, 8)),
        ("int32[?, ?]", (1, 128)),
        ("float[?, ?, 16]", (1, 128, 16)),
        ("float[seq_len, batch, 16]", (128, 1, 16)),
        ("float[N]", (1,)),
    ],
)
def test_free_dimensions_by_place_and_name(tmp_path, declared, shape):
    assert shapes_of(workload_of(relu(tmp_path, declared))) == {"x": shape}


def test_nameless_dimensions_can_be_set(tmp_path):
    workload = workload_of(relu(tmp_path, "int32[?, ?]"), dims={"batch": 4, "sequence": 5})
    assert shapes_of(workload) == {"x": (4, 5)}


@pytest.mark.parametrize(
    "declared",
    ["float[1, 3, ?, ?]", "uint8[?, ?, ?, 3]", "uint8[?, ?, 3]", "float[1, sequence]", "float[]"],
)
def test_image_and_sound_sizes_are_never_guessed(tmp_path, declared):
    with pytest.raises(UsageError, match="--shape x="):
        workload_of(relu(tmp_path, declared))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "--shape images=1x3x224x224"),
        ({"shapes": {"input": [1, 3, 8, 8]}}, r"'input'.*images \(<batch>x3x<height>x<width>\)"),
        ({"dims": {"size": 8}}, "'size'.*batch, height, width"),
        ({"data": {"arr_0": noise(1, 3, 8, 8)}}, "'arr_0'.*images"),
        ({"shapes": {"images": [1, 4, 8, 8]}}, "1x4x8x8 does not fit"),
        ({"shapes": {"images": [3, 8, 8]}}, "3x8x8 does not fit"),
        ({"shapes": {"images": [1, 3, 0, 8]}}, "below 1"),
        ({"shapes": {"images": [1, 3, 8, 8]}, "dims": {"batch": 2}}, "Make them agree"),
        ({"shapes": {"images": [1, 3, 8, 8]}, "data": {"images": noise(1, 3, 4, 4)}}, "Leave out"),
        ({"shapes": {"images": [9999, 3, 99999, 99999]}}, "memory is free"),
        ({"data": {"images": np.full((1, 3, 2, 2), "a")}}, "the model takes float32"),
        ({"data": {"images": np.full((1, 3, 2, 2), 1e300)}}, "do not fit float32"),
        ({"data": {"images": np.array([{}])}}, "Python objects"),
        ({"data": Path("absent.npz")}, "Cannot read --input-data"),
    ],
)
def test_bad_input_flags(image, options, words):
    with pytest.raises(UsageError, match=words):
        workload_of(image, **options)


def test_a_name_need_fit_only_one_model(image, tokens):
    first, second = workloads_of([image, tokens], shapes={"images": [1, 3, 8, 8]}, dims={"t": 5})
    assert (shapes_of(first)["images"], shapes_of(second)["input_ids"]) == ((1, 3, 8, 8), (1, 5))


def test_token_ids_fit_the_table_and_the_rest_make_sense(tokens):
    workload = workload_of(tokens)
    arrays = arrays_of(workload)
    assert set(arrays["input_ids"].flat) == set(range(7))
    assert (arrays["attention_mask"] == 1).all()
    assert (arrays["token_type_ids"] == 0).all()
    assert run_onnx(workload)[0].shape == (1, 128, 4)


@pytest.mark.parametrize(
    ("body", "values"),
    [
        ("moved = Add(x, two)  y = Gather(table, moved)", range(5)),
        ("y = Gather<axis = 1>(table, x)", range(4)),
        ("t = DequantizeLinear(bytes, scale)  y = Gather(t, x)", range(3)),
        ("a = Gather(table, x)  b = Gather(bytes, x)  y = Identity(a)", range(3)),
        ("q = Div(two, x)  y = Cast<to = 1>(q)", range(1, 10)),
        ("y = Cast<to = 1>(x)", range(2)),
    ],
)
def test_integers_take_what_the_graph_allows(tmp_path, body, values):
    weights = {"table": noise(7, 4), "bytes": np.ones((3, 2), np.int8), "scale": np.float32(1)}
    text = f"g (int64[500] x) => (float[] y) {{ {body} }}"
    workload = workload_of(save_onnx(tmp_path / "m.onnx", text, two=np.int64(2), **weights))
    assert set(arrays_of(workload)["x"]) == set(values)
    run_onnx(workload)


@pytest.mark.parametrize(
    ("inputs", "positions"),
    [
        (", int64[n, t] position_ids", "p = Gather(places, position_ids)"),
        ("", "s = Shape<start = 1>(ids)  p = Slice(places, zero, s)"),
        (
            "",
            "s = Shape<start = 1>(ids)  e = Squeeze(s)  o = Squeeze(zero)  r = Range(o, e, one)"
            "  p = Gather(places, r)",
        ),
    ],
    ids=["input", "slice", "range"],
)
def test_a_short_position_table_shortens_the_sequence(tmp_path, inputs, positions):
    text = f"""g (int64[n, t] ids{inputs}) => (float[] y) {{
        w = Gather(words, ids)  {positions}  y = Add(w, p) }}"""
    weights = {"words": noise(9, 4), "places": noise(40, 4), "zero": [0], "one": 1}
    workload = workload_of(save_onnx(tmp_path / "m.onnx", text, **weights))
    assert "t=40" in notices_of(workload)["assumed-shape"]
    assert run_onnx(workload)[0].shape == (1, 40, 4)


def test_size_inputs_hold_the_images_size(tmp_path):
    text = "g (float[n, 3, 20, 30] x, int64[n, 2] orig_target_sizes) => (float y) { y = Relu(x) }"
    workload = workload_of(save_onnx(tmp_path / "m.onnx", text), dims={"n": 2})
    assert arrays_of(workload)["orig_target_sizes"].tolist() == [[20, 30], [20, 30]]


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        ("bool[2, 50]", "bool"),
        ("bool", "bool"),
        ("float", "float32"),
        ("int64", "int64"),
        ("float16[2, 50]", "float16"),
        ("double[2, 50]", "float64"),
        ("uint8[2, 50]", "uint8"),
        ("string[2, 50]", "string"),
    ],
)
def test_every_kind_of_input_runs_with_no_flags(tmp_path, declared, dtype):
    workload = workload_of(relu(tmp_path, declared))
    (port,), (given,) = workload.source.inputs, arrays_of(workload).values()
    assert (port.dtype, np.load(workload.input_files[0]).shape) == (dtype, port.shape)
    assert (run_onnx(workload)[0] == given).all()
    assert len(np.unique(given)) >= min(given.size, 2)


def test_bfloat16_is_stored_as_float32(tmp_path):
    workload = workload_of(relu(tmp_path, "bfloat16[4]"))
    assert (workload.source.inputs[0].dtype, arrays_of(workload)["x"].dtype) == ("bfloat16", "f4")


def test_an_input_that_is_no_tensor_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"'x'.*sequence"):
        workload_of(relu(tmp_path, "seq(float[2])"))


def test_weights_listed_as_inputs_are_never_fed(tmp_path):
    text = "g (float[1, 4] x, float[4, 2] w) => (float[1, 2] y) { y = MatMul(x, w) }"
    workload = workload_of(save_onnx(tmp_path / "m.onnx", text, w=noise(4, 2)))
    assert list(shapes_of(workload)) == ["x"]


def test_the_seed_alone_decides_the_values(image):
    first, again, other = (
        arrays_of(workload_of(image, shapes={"images": [1, 3, 700, 700]}, seed=seed))["images"]
        for seed in (-1, -1, 2)
    )
    assert (first == again).all()
    assert (first != other).mean() > 0.99
    assert len(np.unique(first.reshape(-1)[-1000:])) > 900


def test_two_versions_of_a_model_get_the_same_bytes(tmp_path, tokens):
    renamed = TOKENS.replace("input_ids", "a").replace("attention_mask", "b")
    smaller = save_onnx(tmp_path / "smaller.onnx", renamed, table=noise(3, 4))
    first, second = workloads_of([tokens, smaller])
    assert first.input_files == second.input_files
    assert arrays_of(first)["input_ids"].max() == 2
    assert (arrays_of(second)["b"] == 1).all()


def test_inputs_pair_up_by_name_whatever_their_order(tmp_path):
    paths = [
        save_onnx(
            tmp_path / f"{a}.onnx",
            f"g (float[4] {a}, float[4] {b}) => (float y) {{ y = Sub(p, q) }}",
        )
        for a, b in ("pq", "qp")
    ]
    first, second = map(arrays_of, workloads_of(paths))
    assert (first["p"] == second["p"]).all()
    assert (first["p"] != first["q"]).all()


def test_a_half_precision_copy_gets_the_same_values_rounded(tmp_path):
    paths = [
        save_onnx(
            tmp_path / f"{kind}.onnx", f"g ({kind}[64] x) => ({kind}[64] y) {{ y = Relu(x) }}"
        )
        for kind in ("float", "float16")
    ]
    full, half = (arrays_of(workload)["x"] for workload in workloads_of(paths))
    assert (full.astype(np.float16) == half).all()


def test_the_users_arrays_are_used_and_the_rest_made_up(tokens):
    ids = np.asfortranarray(np.array([[1, 2, 3], [4, 5, 6]], ">i4"))
    workload = workload_of(tokens, data={"input_ids": ids})
    arrays = arrays_of(workload)
    assert (arrays["input_ids"].dtype, arrays["input_ids"].tolist()) == (np.int64, ids.tolist())
    assert arrays["attention_mask"].shape == (2, 3)
    assert not workload.made_up_inputs
    assert workload_of(tokens, data={"attention_mask": ids}).made_up_inputs


@pytest.mark.parametrize(
    ("ids", "words"), [([[7]], "last row is 6"), ([[1.5]], "the model takes int64")]
)
def test_the_users_token_ids_are_checked(tokens, ids, words):
    with pytest.raises(UsageError, match=words):
        workload_of(tokens, data={"input_ids": np.array(ids)})


@pytest.mark.parametrize(
    ("shape", "words"), [((1, 3, 10**6, 10**6), "memory is free"), ((1, 3, 8, 8), "not a whole")]
)
def test_an_npz_header_is_not_taken_on_trust(image, tmp_path, shape, words):
    with (
        zipfile.ZipFile(tmp_path / "x.npz", "w") as archive,
        archive.open("images.npy", "w") as file,
    ):
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with pytest.raises(UsageError, match=words):
        workload_of(image, data=tmp_path / "x.npz")


def test_an_npy_file_is_not_an_npz(image, tmp_path):
    np.save(tmp_path / "x.npy", noise(1, 3, 8, 8))
    with pytest.raises(UsageError, match=r"numpy\.savez"):
        workload_of(image, data=tmp_path / "x.npy")


DECODER = """
g (int64[batch, sequence] input_ids, int64[batch, {mask}] attention_mask,
   int64[batch, sequence] position_ids, float[batch, 2, {past}, 4] past_key,
   bool[1] use_cache_branch) => (float[] y) {{
    words = Gather(word_table, input_ids)
    places = Gather(place_table, position_ids)
    sum = Add(words, places)
    split = Reshape(sum, heads)
    new = Transpose<perm = [0, 2, 1, 3]>(split)
    keys = If(use_cache_branch)<
        then_branch = cached () => (float[] a) {{ a = Concat<axis = 2>(past_key, new) }},
        else_branch = fresh () => (float[] b) {{ b = Identity(new) }}>
    flipped = Transpose<perm = [0, 1, 3, 2]>(keys)
    scores = MatMul(new, flipped)
    mask = Cast<to = 1>(attention_mask)
    wide = Unsqueeze(mask, middle)
    y = Mul(scores, wide)
}}"""


def decoder(tmp_path, mask="total", past="past_sequence_length", places=512):
    weights = {"word_table": noise(11, 8), "place_table": noise(places, 8)}
    text = DECODER.format(mask=mask, past=past)
    return save_onnx(tmp_path / "m.onnx", text, heads=[0, 0, 2, 4], middle=[1, 2], **weights)


@pytest.mark.parametrize(
    ("mask", "past"),
    [('"past_sequence_length + 1"', "past_sequence_length"), ("?", "?"), ("sequence", "p")],
)
def test_a_decoder_takes_one_step_with_no_flags(tmp_path, mask, past):
    workload = workload_of(decoder(tmp_path, mask, past))
    arrays = arrays_of(workload)
    assert arrays["past_key"].shape == (1, 2, 127, 4)
    assert arrays["position_ids"].tolist() == [[127]]
    assert arrays["use_cache_branch"].all()
    assert run_onnx(workload)[0].shape == (1, 2, 1, 128)
    assert workload.flops == 2 * 2 * 128 * 4
    assert set(notices_of(workload)) == {"assumed-shape"}


@pytest.mark.parametrize(
    ("dims", "places", "new", "past"),
    [
        ({"sequence": 16, "past_sequence_length": 0}, 512, 16, 0),
        ({"sequence": 16}, 512, 16, 112),
        ({"sequence": 200}, 512, 200, 0),
        ({"past_sequence_length": 300}, 512, 1, 300),
        ({"total": 10}, 512, 1, 9),
        ({}, 32, 1, 31),
    ],
)
def test_a_decoders_mask_covers_past_and_new_tokens(tmp_path, dims, places, new, past):
    workload = workload_of(decoder(tmp_path, places=places), dims=dims)
    arrays = arrays_of(workload)
    assert arrays["position_ids"].tolist() == [list(range(past, past + new))]
    assert arrays["use_cache_branch"].all() == (past > 0)
    assert run_onnx(workload)[0].shape == (1, 2, new, past + new)


@pytest.mark.parametrize(
    ("inputs", "given", "shape"),
    [
        ("float[?, ?] x, float[2, ?, 128] s", {"x": [1, 576]}, (2, 1, 128)),
        ("float[?, ?] x, float[2, ?, 128] s", {"x": [4, 576]}, (2, 4, 128)),
        ("float[?, 8] x, float[1, ?, 128] h0", {}, (1, 1, 128)),
        ("float[1, 8] x, float[2, unk__7, 128] state_in", {}, (2, 1, 128)),
        ("float[?] x, float[1, ?, 80] features", {}, (1, 128, 80)),
        ("float[?] x, float[1, ?, 80] last_hidden_state", {}, (1, 128, 80)),
        ("float[?] x, float[2, time, 80] state", {}, (2, 128, 80)),
    ],
)
def test_a_recurrent_states_free_size_is_the_batch(tmp_path, inputs, given, shape):
    path = save_onnx(tmp_path / "m.onnx", f"g ({inputs}) => (float[] y) {{ y = Relu(x) }}")
    assert workload_of(path, shapes=given).source.inputs[1].shape == shape


def test_a_recurrent_layer_says_which_axis_is_its_batch(tmp_path):
    text = """g (float[?, ?, 6] x, float[1, ?, 5] start) => (float[] y) {
        y = GRU<hidden_size = 5>(x, w, r, , , start) }"""
    workload = workload_of(
        save_onnx(tmp_path / "m.onnx", text, w=noise(1, 15, 6), r=noise(1, 15, 5))
    )
    assert shapes_of(workload) == {"x": (128, 1, 6), "start": (1, 1, 5)}
    assert run_onnx(workload)[0].shape == (128, 1, 1, 5)


@pytest.mark.parametrize(
    "test", ["c = Equal(sr, rate)", "wide = Cast<to = 7>(sr)  c = Equal(rate, wide)"]
)
def test_a_number_that_chooses_a_branch_is_the_one_tested_for_and_is_named(tmp_path, test):
    text = f"""g (float[4] x, int64 sr) => (float[4] y) {{ {test}
        y = If(c)<then_branch = a () => (float[4] u) {{ u = Identity(x) }},
                  else_branch = b () => (float[4] v) {{ v = Neg(x) }}> }}"""
    path = save_onnx(tmp_path / "m.onnx", text, rate=16000)
    workload = workload_of(path)
    assert arrays_of(workload)["sr"] == 16000
    assert "If depends on the values of 'sr' (16000)," in notices_of(workload)["data-dependent"]
    own = workload_of(path, data={"sr": np.array(48000)})
    assert (arrays_of(own)["sr"], own.notices) == (48000, ())


def test_a_made_up_number_that_gives_a_size_is_named(tmp_path):
    text = "g (float[4] x, int64[1] times) => (float[] y) { y = Tile(x, times) }"
    message = notices_of(workload_of(save_onnx(tmp_path / "m.onnx", text)))["data-dependent"]
    assert "Tile depends on the values of 'times' (1)," in message


@pytest.mark.parametrize(("ir_version", "warned"), [(3, False), (4, True)])
def test_weights_among_the_inputs_are_named_where_they_are_no_constants(
    tmp_path, ir_version, warned
):
    text = "g (float[1, 4] x, float[4, 4] w) => (float[] y) { y = MatMul(x, w) }"
    model = onnx_model(text, w=noise(4, 4))
    model.ir_version = ir_version
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    workload = workload_of(tmp_path / "m.onnx")
    assert list(shapes_of(workload)) == ["x"]
    assert ("'w'" in notices_of(workload).get("weights-as-inputs", "")) == warned
