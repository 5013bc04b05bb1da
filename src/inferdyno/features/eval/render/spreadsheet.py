"""Writes an OpenDocument workbook row by row.

The libraries for this hold every cell in memory, at about a kilobyte each.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterable, Sequence
from xml.sax.saxutils import escape, quoteattr

from inferdyno.render.wording import printable_in_xml

Sheet = tuple[str, Iterable[Sequence[object]]]

_MEDIA_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
_XML = '<?xml version="1.0" encoding="UTF-8"?>\n'
_SPACES = " ".join(
    f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
    for name in ("office", "table", "text", "manifest")
)
_MANIFEST = (
    f'{_XML}<manifest:manifest {_SPACES} manifest:version="1.2">'
    f'<manifest:file-entry manifest:full-path="/" manifest:media-type="{_MEDIA_TYPE}"/>'
    '<manifest:file-entry manifest:full-path="content.xml" manifest:media-type="text/xml"/>'
    "</manifest:manifest>"
)
_NAME_LENGTH = 31


def sheet_names(wanted: Sequence[str], reserved: Iterable[str] = ()) -> list[str]:
    """Names that every spreadsheet program takes, and that differ whatever their case."""
    taken, names = {name.casefold() for name in reserved}, []
    for text in wanted:
        name = stem = re.sub(r"[\[\]*?:/\\']", "_", text)[:_NAME_LENGTH] or "_"
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{stem[: _NAME_LENGTH - len(str(number)) - 1]}~{number}"
        taken.add(name.casefold())
        names.append(name)
    return names


def _cell(value: object) -> str:
    """Text is typed as text, so it is never a formula. None and NaN are empty."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return "<table:table-cell/>"
    value = int(value) if isinstance(value, bool) else value
    kind = f'"float" office:value="{value}"' if isinstance(value, int | float) else '"string"'
    text = escape(printable_in_xml(str(value)))
    return f"<table:table-cell office:value-type={kind}><text:p>{text}</text:p></table:table-cell>"


def workbook(sheets: Iterable[Sheet]) -> bytes:
    """The `.ods` file."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", _MEDIA_TYPE, zipfile.ZIP_STORED)
        archive.writestr("META-INF/manifest.xml", _MANIFEST)
        with io.TextIOWrapper(archive.open("content.xml", "w"), "utf-8") as content:
            content.write(f'{_XML}<office:document-content {_SPACES} office:version="1.2">')
            content.write("<office:body><office:spreadsheet>")
            for name, rows in sheets:
                content.write(f"<table:table table:name={quoteattr(printable_in_xml(name))}>")
                content.write("<table:table-column/>")
                for row in rows:
                    content.write(f"<table:table-row>{''.join(map(_cell, row))}</table:table-row>")
                content.write("</table:table>")
            content.write("</office:spreadsheet></office:body></office:document-content>")
    return file.getvalue()
