"""Downloads the files that `hf:OWNER/REPO/FILE` names from the Hugging Face Hub."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from inferdyno.host.extras import require
from inferdyno.host.folders import cache_folder
from inferdyno.spec.catalog import TELEMETRY_OFF
from inferdyno.spec.errors import UsageError


@dataclass(frozen=True)
class HubFile:
    """One path in a repository."""

    repository: str
    file: str

    def beside(self, relative: Path) -> HubFile:
        """Another file, named from this one's folder."""
        return replace(self, file=str(PurePosixPath(self.file).parent / relative.as_posix()))

    def download(self) -> Path:
        """Fetch the file unless the copy here is current, or the Hub cannot be reached."""
        return self._fetch("hf_hub_download", filename=self.file)

    def download_folder(self) -> Path:
        """The same for everything under this path."""
        return self._fetch("snapshot_download", allow_patterns=f"{self.file}/*")

    def _fetch(self, function: str, **arguments: str) -> Path:
        os.environ.update(TELEMETRY_OFF)
        download = getattr(require("huggingface_hub", "hf", "An hf: model"), function)
        # The Hub's own cache is made of links, and engines refuse weights that lead elsewhere.
        folder = cache_folder() / "hub" / self.repository
        try:
            download(self.repository, local_dir=folder, **arguments)
        except Exception as error:  # The client's errors, and its HTTP library's, share no base.
            text = str(error.__cause__ or error).strip() or type(error).__name__
            cause = text.splitlines()[0].partition(". ")[0].rstrip(".")
            raise UsageError(
                f"Cannot download {self.file} from {self.repository}: {cause}. Check the name "
                "and the network; a private or gated model also needs HF_TOKEN."
            ) from error
        return folder / self.file


def parse_hub_file(source: str) -> HubFile:
    """Split `hf:OWNER/REPO/FILE`. FILE may lie in a folder."""
    parts = source.removeprefix("hf:").split("/")
    if len(parts) < 3 or any(part in ("", ".", "..") or "\\" in part for part in parts):
        raise UsageError(
            f"{source} does not name a file. Write hf:OWNER/REPO/FILE, "
            "such as hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
        )
    return HubFile("/".join(parts[:2]), "/".join(parts[2:]))
