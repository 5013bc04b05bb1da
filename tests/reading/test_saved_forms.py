"""Every kind of table and configuration gives the clean file's result, however it was saved."""

import csv
import io
import json
import re
from functools import partial
from itertools import product

import pytest
from support import profile_files
from support.reports import HEADER

from inferdyno import UsageError
from inferdyno.datasets import coco
from inferdyno.datasets.labelled import Labelled, class_numbers
from inferdyno.features.conv.readers.selector_file import read_selectors
from inferdyno.features.conv.readers.tables import read_shapes, read_timings
from inferdyno.features.pipeline.scenario_files import read_config, read_scenarios
from inferdyno.features.profile.readers import read_profile
from inferdyno.models.operators.grids import select_operators
from inferdyno.reading.manifest import read_manifest
from inferdyno.reading.operator_csv import read_operator_csv
from inferdyno.reading.text import decode


def read_grid(path):
    return select_operators(["all"], path)


def read_classes(path):
    return class_numbers(Labelled(path.parent, [], ["café", "dog"]), 3, "model")


TABLES = {
    "results": (
        lambda path: read_operator_csv(path).results,
        f"{HEADER}\nBüro,2025-03-01T10:00:00,ONNX,CPU,relu,64,1.234,0.5,1.125,2.5,{{'size': 64}}\n",
    ),
    "manifest": (read_manifest, "rel_path,label\ncafé/1.png,0\ndog/2.png,1\n"),
    "shapes": (read_shapes, "C,HW,K,RS,stride\n3,224,64,7,2\n1024,7,512,1,1\n"),
    "times": (
        lambda path: read_timings(path).costs,
        "C,HW,K,RS,cudnn_ms,tensorrt_ms\n3,224,64,7,1.234,0.5\n64,56,64,3,2.125,\n",
    ),
    "labels": (lambda path: read_timings(path).costs, "C,HW,K,RS,Fastest\n3,224,64,7,CUBLASS\n"),
    **{
        name: (read_profile, profile_files.SAMPLES[name][0])
        for name in (
            "tvm csv",
            "exported csv",
            "nvprof csv",
            "nvprof trace csv",
            "nvprof metrics csv",
            "tflite csv",
        )
    },
    "ncu summary": (read_profile, re.sub(r"(?<=\d),(?=\d)", "", profile_files.NCU_SUMMARY)),
    "ncu raw": (read_profile, profile_files.NCU_RAW.replace("1,000", "1000").split("0.5\n", 1)[1]),
    "ncu details": (read_profile, re.sub(r'(\d),(\d\d")', r"\1.\2", profile_files.NCU_DETAILS)),
    "openvino csv": (read_profile, profile_files.OPENVINO_CSV.replace(",", ".").replace(";", ",")),
}
TREE = {"feature": "HW", "threshold": 18.5, "le": "cudnn", "gt": "tensorrt"}
DOCUMENTS = {
    "config": (
        read_config,
        {
            "output_dir": "out/new",
            "test_images_path": "café/a",
            "model_paths": {"yolo": "m/y.onnx"},
        },
    ),
    "scenarios": (
        read_scenarios,
        [{"name": "café", "model_path": "m/y.onnx", "resolution": {"width": 64, "height": 32}}],
    ),
    "grid": (read_grid, {"format": 1, "shapes": [{"operator": "relu", "size": [8, 16]}]}),
    "selector": (
        lambda path: read_selectors(str(path)),
        {"format": 1, "ranges": {"HW": [7, 224]}, "tree": TREE},
    ),
    "named trees": (lambda path: [s.tree for s in read_selectors(str(path))], {"one": TREE}),
}
ANNOTATIONS = {
    "images": [{"id": 1, "file_name": "café/1.png"}],
    "annotations": [{"image_id": 1, "category_id": 7, "bbox": [1, 2, 3.5, 4]}],
    "categories": [{"id": 7, "name": "café"}],
}
TEXTS = {
    **{name: (read, "file.csv", text) for name, (read, text) in TABLES.items()},
    **{
        name: (read, "file.json", json.dumps(fields, indent=1, ensure_ascii=False))
        for name, (read, fields) in {
            **DOCUMENTS,
            "coco": (coco.read_annotations, ANNOTATIONS),
        }.items()
    },
    **{
        f"{name} as written": (read_profile, "file", text)
        for name, (text, _) in profile_files.SAMPLES.items()
    },
    "toml grid": (read_grid, "file.toml", '# é\nformat = 1\n[[shapes]]\noperator="relu"\nsize=8\n'),
    "classes": (read_classes, "classes.txt", "dog\nbird\ncafé\n"),
}


@pytest.fixture
def result(tmp_path):
    def result(read, name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name)

    return result


@pytest.mark.parametrize("kind", TEXTS)
def test_any_encoding_line_ending_and_blank_space(result, kind):
    read, name, text = TEXTS[kind]
    encodings = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be", "cp1252")
    forms = {encoding: text.encode(encoding) for encoding in encodings}
    forms |= {repr(end): text.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", " \n", "\n\n")}
    clean = result(read, name, text)
    assert [form for form, saved in forms.items() if result(read, name, saved) != clean] == []


def saved(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue()


def each_cell(change, rows):
    return [list(map(change, row)) for row in rows]


def header_of(rows):
    return next(row for row in rows if len(row) > 1)


def header_changed(change, rows):
    return [list(map(change, row)) if row == header_of(rows) else row for row in rows]


def header_repeated(rows):
    start = rows.index(header_of(rows))
    return [*rows[: start + 2], *(r for row in rows[start + 2 :] for r in (rows[start], row))]


def numbers_spelled(group, mark, rows):
    """Only numbers with a fraction, since `1,024` may have two readings."""

    def spelled(number):
        return f"{int(number[1]):,}".replace(",", group) + mark + number[2]

    return each_cell(lambda cell: re.sub(r"^(\d+)\.(\d+)$", spelled, cell), rows)


TABLE_FORMS = {
    "plain": lambda rows: rows,
    "decimal commas": partial(numbers_spelled, "", ","),
    "thousands commas": partial(numbers_spelled, ",", "."),
    "thousands points": partial(numbers_spelled, ".", ","),
    "thousands spaces": partial(numbers_spelled, "\u00a0", ","),
    "upper case": partial(header_changed, str.upper),
    "lower case": partial(header_changed, str.lower),
    "repeated header": header_repeated,
    "spaces": partial(each_cell, " {} ".format),
    "empty rows": lambda rows: [r for row in rows for r in (row, [], [""] * len(row))],
    "title": lambda rows: [["Results, März 2025", "", ""], [], *rows],
    "empty last column": lambda rows: [[*row, ""] for row in rows],
    "backslashes": partial(each_cell, lambda cell: re.sub(r"/(?=\d)", r"\\", cell)),
}


@pytest.mark.parametrize("form", TABLE_FORMS)
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_as_a_spreadsheet_saves_it(result, kind, form):
    read, text = TABLES[kind]
    rows = TABLE_FORMS[form](list(csv.reader(io.StringIO(text))))
    if (kind, form) == ("exported csv", "upper case"):
        text = text.replace("counter:bytes", "counter:BYTES")
    clean = result(read, "file.csv", text)
    for way in product(",;\t|", (csv.QUOTE_MINIMAL, csv.QUOTE_ALL), ("utf-8", "utf-16", "cp1252")):
        assert result(read, "file.csv", saved(rows, *way[:2]).encode(way[2])) == clean, way


@pytest.mark.parametrize(
    ("old", "new"),
    [(r'"\w+":', lambda key: key[0].upper()), (r'"([\w/.]+)"', r'" \1 "'), ("/", r"\\\\")],
    ids=["upper case", "spaces", "backslashes"],
)
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_configuration_as_it_is_typed(result, kind, old, new):
    read, name, text = TEXTS[kind]
    assert result(read, name, re.sub(old, new, text)) == result(read, name, text)


@pytest.mark.parametrize("kind", ["drp table", "tvm debug table", "nvprof summary", "nvprof trace"])
def test_a_table_of_aligned_columns_under_a_title_and_in_capitals(result, kind):
    text, _ = profile_files.SAMPLES[kind]
    shouted = re.sub(r".*\bName\b.*", lambda header: header[0].upper(), text)
    assert result(read_profile, "file", f"Board 2\n\n{shouted}") == result(
        read_profile, "file", text
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_log_full_of_colours(result, encoding):
    text = profile_files.NVPROF_OLD.replace("scale", "échelle")
    coloured = "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines())
    assert result(read_profile, "f", coloured.encode(encoding)) == result(read_profile, "f", text)


@pytest.mark.parametrize("name", ["猫", "قط", "кот"])
def test_short_names_in_any_script_stay_utf_8(result, name):
    rows = "".join(f"{name}/{n}.png,{name}\n" for n in range(2))
    assert result(read_manifest, "m.csv", f"rel_path,label\n{rows}")[1] == [name, name]


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_character_may_lie_across_the_end_of_a_files_top(result, encoding, shift):
    names = [f"{'x' * shift}{n}" + "猫😀" * 40 for n in range(400)]
    manifest = "rel_path,label\n" + "".join(f"{name},0\n" for name in names)
    assert result(read_manifest, "m.csv", manifest.encode(encoding))[0] == names
    events = [profile_files.node_event(name, "Add", 9 * n, 5) for n, name in enumerate(names)]
    trace = json.dumps(events, ensure_ascii=False).encode(encoding)
    assert [kernel.name for kernel in result(read_profile, "t", trace).kernels] == names


@pytest.mark.parametrize("kind", ["results", "manifest", "shapes", "config", "coco", "classes"])
def test_bytes_that_are_no_text_are_refused(result, kind):
    read, name, _ = TEXTS[kind]
    with pytest.raises(UsageError, match=re.escape(name)):
        result(read, name, b"\x81\x00\x8d" * 33)


def test_a_point_between_openvinos_own_semicolons_is_its_decimal_mark(result):
    text = "layerName;realTime\nconv;1.234\nTotal;1.234\n"
    assert result(read_profile, "p", text).total_ms == 1.234


def test_units_in_brackets_and_class_numbers_with_a_point(result):
    costs = result(read_timings, "t.csv", "C,HW,K,RS,cuDNN (ms),trt_ms\n8,8,8,3,2,3\n").costs
    assert list(costs.values()) == [{"cudnn": 2, "tensorrt": 3}]
    assert result(read_manifest, "m.csv", "rel_path,label\na,10.0\nb,2.0\n")[1] == ["10", "2"]


@pytest.mark.parametrize(
    ("read", "name", "content", "cause"),
    [
        (read_timings, "t.csv", "C;HW;K;RS;a_ms\n8;8;8;3;1,234\n", "could be 1.234 or 1234"),
        (read_shapes, "t.csv", "C;HW;K;RS\n1.024;8;8;3\n", "could be 1.024 or 1024"),
        (read_profile, "p", "Name;Duration (us)\nfused_add;1,234\n", "could be 1.234 or 1234"),
        (read_profile, "p", "Name;Duration (us)\nfused_add;1.234\n", "could be 1.234 or 1234"),
        (read_profile, "p", "Name|Duration (us)\nfused_add|1,234\n", "could be 1.234 or 1234"),
        (read_profile, "p", "Name,Duration (us)\nfused_add,5\nTotal,5\n", "row of totals"),
        (read_profile, "p", "Name,Duration (us),duration (us)\nfused_add,5,6\n", "twice"),
        (read_profile, "p", "layerName;realTime\nconv;1,234\nTotal;1,234\n", "could be 1.234"),
        (read_shapes, "t.csv", 'C,HW,K,RS,note\n8,8,8,3,"a\n9,9,9,3,b\n', "quote in it is not"),
        (read_shapes, "t.csv", "n,C,HW,K,RS\na,8,8,8,3\nTotal,8,8,8,3\n", "row of totals"),
        (read_shapes, "t.xlsx", b"PK\3\4\0\0", "saved as CSV"),
        (read_config, "c.json", r'{"output_dir": "out\results"}', "single backslash"),
        (read_config, "c.json", r'{"output_dir": "C:\Users"}', "write a path with /"),
        (read_config, "c.json", '{"engine": "a", "engine": "b"}', "'engine' is given twice"),
        (read_config, "c.json", '{"engine": "a", "Engine": "b"}', "'engine' is given twice"),
        (read_classes, "classes.txt", "Classes\ndog\nbird\ncafé\n", "4 lines, and the model 3"),
        (read_classes, "classes.txt", "dog\n\n\n\ncafé\n", "empty line"),
        (read_classes, "classes.txt", "dog\ncafé\ndog\n", "'dog' twice"),
        (
            coco.read_annotations,
            "a.json",
            json.dumps(ANNOTATIONS | {"images": ANNOTATIONS["images"] * 2}),
            "have the id 1",
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_refused_with_its_cause(result, read, name, content, cause):
    with pytest.raises(UsageError, match=cause):
        result(read, name, content)


def test_a_list_of_classes_may_start_with_the_background(tmp_path):
    (tmp_path / "classes.txt").write_text(
        "\n".join(["background", *map("c{}".format, range(1000))])
    )
    assert class_numbers(Labelled(tmp_path, [], ["c0", "c5"]), 1000, "m") == {"c0": 0, "c5": 5}


def test_boxes_find_their_image_whatever_its_case_slashes_or_type_of_id(result, tmp_path):
    fields = ANNOTATIONS | {"images": [{"id": "1", "file_name": "D:\\set\\one.jpg "}]}
    truth = result(coco.read_annotations, "a.json", json.dumps(fields))
    coco.write_subset(truth, [coco.match_images(truth, ["ONE.JPG"])["ONE.JPG"]], tmp_path / "b")
    assert [box.bbox for box in coco.read_annotations(tmp_path / "b").annotations] == [
        (1, 2, 3.5, 4)
    ]


@pytest.mark.parametrize(
    "top", [b"\x1b]0;pi: ~\x07$ run\n", b"|\b/\b\n", b"\x81\n", b"\x83\x65\x81\x40\n"]
)
@pytest.mark.parametrize("padding", [b"", b"\n"])
def test_a_log_under_a_terminals_noise_or_a_foreign_title_is_read(tmp_path, top, padding):
    (tmp_path / "log").write_text(profile_files.DRP_TABLE)
    clean = read_profile(tmp_path / "log")
    (tmp_path / "log").write_bytes(top + profile_files.DRP_TABLE.encode() + padding)
    assert read_profile(tmp_path / "log").kernels == clean.kernels


@pytest.mark.parametrize(
    ("text", "encoding"), [("Łódź\nJosé\n", "utf-8"), ("猫\n", "utf-8"), ("été\nhiver\n", "cp1252")]
)
def test_a_few_names_are_not_taken_for_utf_16(text, encoding):
    assert decode(text.encode(encoding))[0] == text


def test_a_column_of_times_that_is_not_read_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("C,HW,K,RS,a_ms,b （ms）\n8,8,8,3,2.5,1.5\n", "utf-8")
    (notice,) = read_timings(tmp_path / "t.csv").notices
    assert (notice.code, "b_（ms）" in notice.message) == ("unread-column", True)
