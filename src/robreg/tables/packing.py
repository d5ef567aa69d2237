"""The table inside a compressed file or a zip archive."""

import io
import re
from pathlib import Path
from typing import Any

from robreg.errors import DataError
from robreg.tables.folders import HIDDEN
from robreg.wording import listing

SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
}
WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of xlsx and of ods, which are zip archives too
TAR = re.compile(rb".{257}ustar(\x00| +\x00)", re.DOTALL)
HEAD_BYTES = 512


def unpacked(stream: Any, source: str, compression: str | None) -> Any:
    """Where the file's name implies no `compression`, the first bytes tell."""
    start = stream.peek(HEAD_BYTES)
    compression = compression or next((name for name, mark in SIGNATURES.items() if re.match(mark, start)), None)
    if compression == "zip":
        stream = io.BufferedReader(_only_member(stream, source))
    elif compression == "xz":
        import lzma

        stream = io.BufferedReader(lzma.LZMAFile(stream))  # noqa: SIM115 (the caller closes the file)
    elif compression:
        import pyarrow as pa

        stream = io.BufferedReader(pa.CompressedInputStream(stream, compression))
    if TAR.match(stream.peek(HEAD_BYTES)):
        raise DataError(f"{source} is a tar archive. Unpack it, and name the table or its folder.")
    return stream


def _only_member(stream: Any, source: str) -> Any:
    """A workbook stays whole."""
    import zipfile

    stream = stream if stream.seekable() else io.BytesIO(stream.read())
    archive = zipfile.ZipFile(stream)
    if WORKBOOK_MEMBERS & set(archive.namelist()):
        stream.seek(0)
        return stream
    files = [member.filename for member in archive.infolist() if not member.is_dir()]
    shown = [name for name in files if not Path(name).name.startswith(HIDDEN)] or files
    if len(shown) != 1:
        raise DataError(
            f"{source} is a zip archive of {len(shown)} files: {listing(shown)}. "
            "Unpack it, and name the table or its folder."
        )
    return archive.open(shown[0])
