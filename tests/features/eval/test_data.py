"""Data sets: layouts, class numbers, archives and downloads."""

import hashlib
import http.server
import io
import shutil
import tarfile
import threading

import pytest
from support.labelled import write_images

from inferdyno import UsageError
from inferdyno.datasets.archives import unpack
from inferdyno.datasets.labelled import Labelled, class_numbers
from inferdyno.features.eval.labelled import open_data, select
from inferdyno.measuring.options import Settings


def opened(source):
    return open_data(str(source), Settings())


@pytest.mark.parametrize(
    "content",
    [
        b"rel_path,wnid\na/1.png,n01443537\n",
        b"\xef\xbb\xbfMy images\r\n\r\nWNID ; Rel Path\r\n N01443537 ;a\\1.png\r\n;\r\n",
        "rel_path\twnid\na/1.png\tn01443537\n".encode("utf-16"),
    ],
)
def test_a_manifest_reads_however_it_was_saved(tmp_path, content):
    (tmp_path / "manifest.csv").write_bytes(content)
    data = opened(tmp_path)
    assert (data.files, class_numbers(data, 1000, "m")) == (["a/1.png"], {"n01443537": 1})


def test_a_table_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.reading.table.MOST_BYTES", 1 << 17)
    (tmp_path / "manifest.csv").write_text("rel_path,label\n" + "a.png,0\n" * 20_000)
    with pytest.raises(UsageError, match="limit for a table"):
        opened(tmp_path)


def test_a_bad_row_is_named_by_its_line(tmp_path):
    (tmp_path / "manifest.csv").write_text("rel_path,wnid\na.png,n01443537\nb.png,\n")
    with pytest.raises(UsageError, match="line 3"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("names", "outputs", "listed", "numbers"),
    [
        (["10", "2"], 1000, None, [10, 2]),
        (["dog", "cat"], 2, None, [1, 0]),
        (["n15075141", "n01440764"], 1000, None, [999, 0]),
        (["n15075141", "n01440764"], 2, None, [1, 0]),
        (["dog", "cat"], 3, "dog\nbird\ncat\n", [0, 2]),
        (["dog", "cat"], 1000, None, "classes.txt"),
        (["1", "5"], 3, None, "class '5'"),
    ],
)
def test_classes_are_numbered_as_the_model_numbers_them(tmp_path, names, outputs, listed, numbers):
    if listed:
        (tmp_path / "classes.txt").write_text(listed)
    data = Labelled(tmp_path, names, names)
    if isinstance(numbers, str):
        with pytest.raises(UsageError, match=numbers):
            class_numbers(data, outputs, "m")
    else:
        assert [class_numbers(data, outputs, "m")[name] for name in names] == numbers


def test_samples_follow_the_seed_and_never_overlap_the_spare_ones(tmp_path):
    data = Labelled(tmp_path, ["x"] * 100, ["0"] * 100)
    first = select(data, 10, 1)
    assert first == select(data, 10, 1) != select(data, 10, 2)
    assert sorted([*first.scored, *first.spare]) == list(range(100))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_found_under_its_wrapping_folder(tmp_path, kind):
    write_images(tmp_path / "set/val")
    data = opened(shutil.make_archive(tmp_path / "images", kind, tmp_path, "set"))
    assert (len(data.files), data.files[-1], data.classes[-1]) == (12, "2/3.png", "2")


def test_an_unpacked_archive_that_lost_images_is_mended(tmp_path):
    archive = shutil.make_archive(tmp_path / "images", "zip", write_images(tmp_path / "set"))
    whole = opened(archive)
    (whole.folder / "classes.txt").write_text("mine")
    shutil.rmtree(whole.folder / "0")
    assert opened(archive) == whole
    (whole.folder / "1/1.png").write_bytes(b"")
    assert opened(archive).folder.joinpath("1/1.png").stat().st_size
    assert (whole.folder / "classes.txt").read_text() == "mine"


def tar_of(path, name, **fields):
    with tarfile.open(path, "w") as tar:
        member = tarfile.TarInfo(name)
        for key, value in fields.items():
            setattr(member, key, value)
        tar.addfile(member, io.BytesIO(bytes(member.size)))
    return path


@pytest.mark.parametrize("name", ["../out", "/out", "a\\..\\..\\out", "C:out"])
def test_no_member_is_written_outside_the_folder(tmp_path, name):
    (tmp_path / "in").mkdir()
    with pytest.raises(UsageError, match="outside its folder"):
        unpack(tar_of(tmp_path / "a.tar", name), tmp_path / "in")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tar", "in"]


def test_links_are_left_out_and_a_bomb_or_a_stump_is_refused(tmp_path, monkeypatch):
    unpack(tar_of(tmp_path / "a.tar", "link", type=tarfile.SYMTYPE, linkname=".."), tmp_path)
    assert not (tmp_path / "link").is_symlink()
    large = tar_of(tmp_path / "b.tar", "zeros", size=1 << 20)
    (tmp_path / "cut.tar").write_bytes(large.read_bytes()[:5000])
    with pytest.raises(UsageError, match="not a whole"):
        unpack(tmp_path / "cut.tar", tmp_path)
    monkeypatch.setattr("inferdyno.datasets.archives._ALWAYS_ALLOWED_BYTES", 0)
    with pytest.raises(UsageError, match="times its own size"):
        unpack(
            tmp_path.joinpath(shutil.make_archive(tmp_path / "c", "zip", tmp_path, "b.tar")),
            tmp_path,
        )


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An archive on loopback, whose first answer breaks off halfway."""
    write_images(tmp_path / "set")
    with open(shutil.make_archive(tmp_path / "set", "tar", tmp_path, "set"), "rb") as file:
        content = file.read()
    starts = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            same = self.headers["If-Range"] == '"one"'
            start = int(self.headers["Range"][6:-1]) if same else 0
            starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("ETag", '"one"')
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : len(content) // 2 if len(starts) == 1 else None])

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/set.tar.gz", content, starts
        server.shutdown()


def test_a_download_resumes_is_verified_and_happens_once(served):
    url, content, starts = served
    url += f"#sha256={hashlib.sha256(content).hexdigest()}"
    with pytest.raises(UsageError, match="goes on from where it stopped"):
        opened(url)
    messages = []
    assert len(open_data(url, Settings(progress=messages.append)).files) == 12
    assert "Downloading" in messages[0].message
    opened(url)
    assert starts == [0, len(content) // 2]


def test_a_download_with_another_digest_is_not_used(served):
    url, _, starts = served
    starts.append("past the broken answer")
    with pytest.raises(UsageError, match="SHA-256"):
        opened(f"{url}#sha256={'0' * 64}")
