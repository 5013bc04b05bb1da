"""A measuring command line, made ready for other machines: what it reads, and what it writes.

A machine gets the files at their own paths under a folder of its own, and starts in its copy of the
working folder. So relative paths, in the command and in its files, mean there what they mean here.
"""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cyclopts import CycloptsError

from inferdyno.cli.flags import flags_of
from inferdyno.cli.main import misuse, parse
from inferdyno.cli.spelling import command_in
from inferdyno.datasets import yolo
from inferdyno.datasets.labelled import CLASS_FILES
from inferdyno.datasets.layouts import listing_in
from inferdyno.features.fleet.cluster.certificates import is_key
from inferdyno.features.fleet.cluster.jobs import MAX_FILES
from inferdyno.measuring.flags import Flag, as_tuple, spelled
from inferdyno.measuring.registry import commands
from inferdyno.models.published.contents import DECODER, ENCODER, is_saved_model
from inferdyno.models.request_sets.beside import file_beside
from inferdyno.models.sources import MODEL_SUFFIXES, configuration_files
from inferdyno.reading.documents import plain_keys, read_document
from inferdyno.reading.folders import find_child, is_clutter
from inferdyno.reading.manifest import read_manifest
from inferdyno.spec.errors import UsageError
from inferdyno.spec.fleet import FleetCommand
from inferdyno.spec.side_files import side_files
from inferdyno.store.fleet import is_fleet_folder
from inferdyno.store.writer import DEFAULT_PARENT

_THE_FLEETS = ("run-dir", "resume", "json", "on", "having", "send", "local", "tls")
_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=.*)?", re.DOTALL)
_REMOTE = re.compile(r"(hf|timm|torchvision|https?):")
_FOR_REQUESTS = (
    "config.json", "preprocessor_config.json", "sentence_bert_config.json", "tokenizer.json",
    "tokenizer_config.json",
)  # fmt: skip
"""Those beside a model that say how its inputs are made."""


@dataclass
class JobInputs:
    """The command as the machines get it."""

    command: str
    folder: str
    """The working folder's name among `files`."""
    words: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    values: dict[str, list[str]] = field(default_factory=dict)
    """The values of each flag that was given, by keyword."""


def _measuring_commands() -> list[str]:
    """Those that can be resumed, as a machine's job must be."""
    return [name for name, command in commands().items() if "resume" in flags_of(command)]


def command_of(words: Sequence[str]) -> str | None:
    """The measuring command that they begin with."""
    name = command_in(words)
    return name if name in _measuring_commands() else None


def _refuse_fleet_flags(words: Sequence[str]) -> None:
    for flag in (match[1].replace("_", "-") for match in map(_FLAG.fullmatch, words) if match):
        if flag in _THE_FLEETS:
            raise UsageError(f"--{flag} is the fleet's own flag. Put it before the --.")
        if flag == "watch":
            raise UsageError("--watch never ends, so a fleet cannot run it. Leave it out.")


def _name(path: Path) -> str:
    anchor, *parts = Path(os.path.abspath(path)).parts
    return "/".join(filter(None, (re.sub(r"\W", "", anchor), *parts)))


def _is_model(word: str) -> bool:
    return Path(word).suffix.lower() in MODEL_SUFFIXES


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, but not in circles. Clutter, earlier runs and keys stay here."""
    if (real := folder.resolve()) not in above:
        for child in sorted(folder.iterdir()):
            if is_clutter(child.name) or child.name == DEFAULT_PARENT.name:
                continue
            if child.is_dir() and not is_fleet_folder(child):
                yield from _walk(child, above | {real})
            elif child.is_file() and not is_key(child):
                yield child


def _configured_paths(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _configured_paths(item, f"{key} {name}")
    elif isinstance(value, list):
        for item in value:
            yield from _configured_paths(item, key)
    elif isinstance(value, str) and "path" in key and "output" not in key:
        yield value.strip().replace("\\", "/")


def _named_within(file: Path) -> list[str]:
    """The images of a data set, and the models and images of a pipeline's configuration."""
    try:
        if file.suffix.lower() in (".csv", ".jsonl"):
            lists = (find_child(file.parent, name) for name in CLASS_FILES)
            return [*read_manifest(file)[0], *(path.name for path in lists if path)]
        if yolo.is_set(file):
            split = yolo.read_split(file)
            named = filter(None, (*split.lists, *split.images, *yolo.label_files(split)))
            return [os.path.relpath(path, file.parent) for path in named]
        if file.suffix.lower() == ".json":
            return list(_configured_paths(plain_keys(read_document(file))))
    except (UsageError, ValueError, OSError):
        pass  # It is of another kind, or the command itself will say what is wrong with it.
    return []


class _Packer:
    def __init__(self, asked: FleetCommand, command: str) -> None:
        self._asked, self._here = asked, Path(asked.folder)
        self.inputs = JobInputs(command.replace(" ", "-"), _name(self._here), command.split())
        self.takes_requests = False

    def _add(self, path: Path) -> None:
        for file in _walk(path) if path.is_dir() else (path, *side_files(path)):
            self.inputs.files[_name(file)] = file
            if len(self.inputs.files) > MAX_FILES:
                raise UsageError(
                    f"With {path}, there are over {MAX_FILES:,} files to send. Send an archive, "
                    "or name a path that only the machines have."
                )

    def _add_named_by(self, file: Path) -> None:
        for named in dict.fromkeys(_named_within(file)):
            for base in (file.parent, self._here) if named and not Path(named).anchor else ():
                if os.path.exists(base / named):
                    self._add(base / named)

    def send(self, word: str) -> str | None:
        """The word for a path that is here. None for any other word."""
        path = self._here / os.path.expanduser(word)
        if not word or not (os.path.isfile(path) or os.path.isdir(path)):
            return None
        self._add(path)
        if self.inputs.command in ("eval", "tune", "pipeline") and _is_model(word):
            for file in configuration_files(path):
                self._add(file)
        if self.takes_requests and _is_model(word):
            for found in filter(None, (file_beside(path, name) for name in _FOR_REQUESTS)):
                self._add(found)
        if listing := listing_in(path) if path.is_dir() else path:
            self._add_named_by(listing)
        if not os.path.isabs(os.path.expanduser(word)):
            return word.replace(os.sep, "/")
        way = posixpath.relpath(f"/{_name(path)}", f"/{self.inputs.folder}")
        return f"./{way}" if way.startswith(("-", "~")) else way

    def input(self, word: str) -> str:
        """A word that may name files to read, as the machines get it."""
        if sent := self.send(word):
            return sent
        file, _, tree = word.rpartition(":")
        names_part = file.lower().endswith(".json") or tree in (ENCODER, DECODER)
        if names_part and (sent := self.send(file)):
            return f"{sent}:{tree}"  # One of a file's selectors, or of a saved model's networks.
        name, _, files = word.partition("=")
        if files and (_is_model(files) or is_saved_model(self._here / files.split(",")[-1])):
            return f"{name}={','.join(map(self.input, files.split(',')))}"
        if _is_model(word) and not (os.path.isabs(word) or _REMOTE.match(word)):
            raise UsageError(f"The model {self._here / word} does not exist. Check the path.")
        return word

    def value(self, name: str, flag: Flag, word: str) -> str:
        """One of a flag's values, as the machines get it."""
        if flag.role == "output":
            return os.path.basename(os.path.abspath(self._here / word)) or "output"
        if name == "env" and self._asked.local and os.path.exists(self._here / word):
            return os.path.abspath(self._here / word) if os.sep in word or "." in word else word
        may_be_file = flag.role == "value" and flag.takes in (str, Path, list[str])
        return self.input(word) if may_be_file else word


def _typed(value: object) -> str:
    return value.as_posix() if isinstance(value, Path) else str(value)


def pack(asked: FleetCommand) -> JobInputs:
    """Raises UsageError for what no fleet can run. A path that is not here is the machines' own."""
    command = command_of(asked.words)
    if command is None:
        raise UsageError(
            "Give the command to run after --, as in: inferdyno fleet run ADDRESS -- run "
            f"model.onnx. A fleet runs: {', '.join(_measuring_commands())}."
        )
    _refuse_fleet_flags(asked.words)
    if "" in asked.words:  # As a path, it would send all of the working folder.
        raise UsageError("The command has an empty word. Is a variable in it not set?")
    try:
        call = parse(asked.words)
    except CycloptsError as error:
        raise UsageError(misuse(error)) from error
    packer, flags = _Packer(asked, command), flags_of(call.func)
    if not flags:
        raise UsageError("With --help or --version there is nothing to run. Leave it out.")
    inputs, packer.takes_requests = packer.inputs, bool({"input_data", "data"} & {*call.keywords})
    inputs.words += [packer.input(word) for word in call.args if word is not None]
    for name, given in call.keywords.items():
        if given is not False:
            inputs.values[name] = [] if given is True else list(map(_typed, as_tuple(given)))
            values = (packer.value(name, flags[name], word) for word in inputs.values[name])
            inputs.words += [f"{spelled(name)}={value}" for value in values] or [spelled(name)]
    for word in asked.send:
        if packer.send(word) is None:
            raise UsageError(f"--send names {word}, which does not exist. Check the path.")
    return inputs
