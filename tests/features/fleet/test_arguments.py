"""Which files a command line sends, and how it reads on another machine."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from inferdyno import UsageError
from inferdyno.cli.main import parse
from inferdyno.features.fleet.arguments import pack
from inferdyno.features.fleet.cluster.chunks import inside
from inferdyno.spec import side_files
from inferdyno.spec.fleet import FleetCommand


@pytest.fixture
def packed(tmp_path, monkeypatch):
    """Makes the files, and gives the machines' words and the files sent."""
    monkeypatch.chdir(tmp_path)

    def run(line, *names, **more):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).touch()
        inputs = pack(FleetCommand(tuple(line.split()), str(tmp_path), **more))
        sent = sorted(name.removeprefix(f"{inputs.folder}/") for name in inputs.files)
        return " ".join(inputs.words), sent

    return run


def test_models_go_with_their_weights_and_names_stay_names(packed):
    line = "run --engine openvino net=a.xml,b.tflite c.mlpackage --input-data=x.npz"
    line += " --env py hf:o/r/m.onnx"
    wanted = ["a.bin", "a.xml", "b.tflite", "c.mlpackage/Data/w.bin", "x.npz"]
    words, sent = packed(line, *wanted, "openvino/secret", "py/bin/python", "run/x")
    assert sent == wanted
    assert words == (
        "run net=a.xml,b.tflite c.mlpackage hf:o/r/m.onnx --engine=openvino --env=py"
        " --input-data=x.npz"
    )


def test_requests_bring_a_models_tokenizer_and_a_saved_model_goes_whole(packed):
    wanted = ["bert/onnx/model.onnx", "bert/tokenizer.json", "t5/modules.json", "x.txt"]
    line = "run bert/onnx/model.onnx t5:encoder hf:o/r@v1:decoder --input-data=x.txt"
    assert packed(line, *wanted, "bert/model.safetensors") == (line, wanted)


@pytest.mark.parametrize(
    "line",
    [
        "run --threads 1,2 --engine a b --option e:k=-1,2 --dim n=1 n=2 --dry-run --time 1e-3",
        "compare --margin 5% --same-outputs --shape x=1,3 --seed 0",
        "eval --mean -0.5 0.4 0.3 --bgr",
        "ops -op conv,matmul --pin 0 --shard 1/2",
        "pipeline -quick --save-images -timeout 1h30m --resolution 640x384 416",
        "conv sweep vgg16 --c 64,128 --HW 56 --library a b --tf32",
    ],
)
def test_a_machine_parses_what_the_user_typed(packed, line):
    typed, sent = parse(line.split()), parse(packed(line)[0].split())
    assert typed.keywords
    assert (sent.func, sent.args, sent.keywords) == (typed.func, typed.args, typed.keywords)


def test_a_misspelt_flag_is_refused_before_anything_is_sent(packed):
    with pytest.raises(UsageError, match=r"--thread\b.*inferdyno run --help"):
        packed("run --thread 2")


def test_external_weights_are_found_across_blocks_and_only_beside_the_model(packed, monkeypatch):
    weights = [onnx.numpy_helper.from_array(np.ones(8, "f"), name) for name in "abcd"]
    for tensor, location in zip(weights, ("w.data", "sub/" + "n" * 200, "../up"), strict=False):
        onnx.external_data_helper.set_external_data(tensor, location)
    graph = onnx.helper.make_graph([], "g", [], [], weights)
    Path("m").mkdir()
    Path("m/m.onnx").write_bytes(onnx.helper.make_model(graph).SerializeToString())
    monkeypatch.setattr(side_files, "_BLOCK_BYTES", 7)
    wanted = ["m/m.onnx", "m/sub/" + "n" * 200, "m/w.data"]
    assert packed("profile m/m.onnx", *wanted, "up", "m/other")[1] == wanted


def test_an_absolute_path_leads_to_the_machines_copy(tmp_path):
    (tmp_path / "m.onnx").touch()
    inputs = pack(FleetCommand(("run", str(tmp_path / "m.onnx"), "/only/there.onnx"), os.getcwd()))
    root, (name,) = Path("/job/files"), inputs.files
    assert os.path.normpath(root / inputs.folder / inputs.words[1]) == str(inside(root, name))
    assert inputs.words[2] == "/only/there.onnx"


def test_a_manifest_and_a_configuration_bring_what_they_name(packed):
    Path("d").mkdir()
    Path("d/manifest.csv").write_text("rel_path;wnid\nimg\\1.jpg;n1\n")
    named = {"output_path": "out", "test_images_path": "./pics", "model_paths": {"y": "y.onnx"}}
    Path("c.json").write_text(json.dumps({**named, "name": "out"}))
    wanted = ["d/classes.txt", "d/img/1.jpg", "d/manifest.csv"]
    assert packed("eval --data d/manifest.csv", *wanted, "d/img/2.jpg")[1] == wanted
    wanted = ["m/onnx/m.onnx", "m/preprocessor_config.json"]
    assert packed("eval m/onnx/m.onnx", *wanted, "config.json")[1] == wanted
    wanted = ["c.json", "extra", "pics/a.png", "y.onnx"]
    others = ("out/old", "pics/.DS_Store")
    assert packed("pipeline -config c.json", *wanted, *others, send=("extra",))[1] == wanted


def test_a_data_yaml_brings_its_images_and_their_labels(packed):
    wanted = ["d/data.yaml", "d/images/val/1.jpg", "d/labels/val/1.txt"]
    Path("d").mkdir()
    Path("d/data.yaml").write_text("val: images/val\nnames: [cat]\n")
    assert packed("eval --data d/data.yaml", *wanted, "d/images/train/2.jpg")[1] == wanted


def test_files_bring_what_they_name_however_they_were_saved(packed):
    named = {" Test_Images_Path": " caf\u00e9\\pics ", "MODEL_PATHS": {"y": "y.onnx"}}
    Path("c.json").write_text(json.dumps(named, ensure_ascii=False), encoding="cp1252")
    wanted = ["c.json", "caf\u00e9/pics/a.png", "y.onnx"]
    assert packed("pipeline --config c.json", *wanted, "caf\u00e9/pics/Thumbs.db")[1] == wanted
    Path("d").mkdir()
    Path("d/manifest.csv").write_text("rel_path,wnid\n../images/1.jpg,n1\n")
    wanted = ["d/Classes.TXT", "d/manifest.csv", "images/1.jpg"]
    for data in ("d", "d/manifest.csv"):
        assert [name.lower() for name in packed(f"eval --data {data}", *wanted)[1]] == [
            name.lower() for name in wanted
        ]


def test_one_tree_of_a_file_brings_the_file(packed):
    line = "conv sweep vgg16 --selector trees.json:first"
    assert packed(line, "trees.json") == (line.replace("or ", "or="), ["trees.json"])


def test_a_fleets_own_folder_and_its_keys_are_not_sent_with_the_folder_that_holds_them(packed):
    kept = ("lab/fleet.json", "lab/report.html", "tls/scheduler.key", "tls/client.key")
    assert packed("run", "a.key", *kept, send=(".",))[1] == ["a.key"]


def test_too_many_files_are_refused(packed, monkeypatch):
    monkeypatch.setattr("inferdyno.features.fleet.arguments.MAX_FILES", 2)
    assert len(packed("eval --data d", "d/1.jpg", "d/2.jpg")[1]) == 2
    with pytest.raises(UsageError, match="over 2 files to send"):
        packed("eval --data d", "d/3.jpg")


def test_outputs_are_not_sent_and_are_written_in_the_jobs_own_folder(packed):
    words, sent = packed("compare --markdown ../up/a.md a.onnx --junit=/b.xml", "a.onnx", "a.md")
    assert (words, sent) == ("compare a.onnx --markdown=a.md --junit=b.xml", ["a.onnx"])
    assert packed("ops -o old.csv", "old.csv") == ("ops --output=old.csv", [])


@pytest.mark.skipif(os.name == "nt", reason="makes links")
def test_a_folder_is_sent_through_its_links_but_not_in_circles(packed):
    Path("data").mkdir()
    Path("data/again").symlink_to(".")
    Path("data/cats").symlink_to("../elsewhere")
    assert packed("eval --data data", "elsewhere/1.jpg")[1] == ["data/cats/1.jpg"]


@pytest.mark.parametrize(
    ("words", "cause"), [(("--input-data", ""), "empty word"), (("--version",), "nothing to run")]
)
def test_a_command_that_would_send_the_wrong_things_is_refused(tmp_path, words, cause):
    with pytest.raises(UsageError, match=cause):
        pack(FleetCommand(("run", *words), str(tmp_path)))
