"""A file's bytes as text, whether or not they are compressed."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TextIO

from betajax.errors import DataError
from betajax.messages.wording import quoted

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_ASCII = bytes(range(128, 256))
_SAMPLE_BYTES = 20_000_000


@contextlib.contextmanager
def open_text(path: Path, encoding: str | None, whole: bool) -> Iterator[TextIO]:
    """Open a file as text. Unless it is wanted `whole`, a large file is streamed, and its start gives the encoding."""
    try:
        with path.open("rb") as file, _decompressed(file, path) as stream:
            sample = stream.read() if whole or not file.seekable() else stream.read(_SAMPLE_BYTES)
            content: IO[bytes] = io.BytesIO(sample)
            if stream.read(1):
                sample = sample.rstrip(_NOT_ASCII)  # it must not end inside a character
                content = stream
                content.seek(0)
            encoding = encoding or _encoding_of(sample, path)
            yield _decoded(content, encoding)
    except UnicodeError as error:
        raise DataError(f"Cannot read {path} as {encoding}: {error}. Name its encoding with --encoding.") from error
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is compressed, but cut short or damaged: {error}. Copy it again.") from error


def _decoded(content: IO[bytes], encoding: str) -> TextIO:
    try:
        return io.TextIOWrapper(content, encoding)
    except LookupError as error:
        raise DataError(f"Unknown encoding '{encoding}'. Name one such as utf-8 or cp1250.") from error


def _encoding_of(content: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    # The library judges one character only, since it takes a table's symbols for signs of a wrong encoding.
    match = from_bytes(
        content, steps=1, chunk_size=1, threshold=float("inf"), cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise not_text(path)
    return match.encoding


def not_text(path: Path) -> DataError:
    return DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")


def _decompressed(file: io.BufferedReader, path: Path) -> Any:
    start = file.peek(10)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.open(file)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if start.startswith(b"PK\x03\x04"):
        return _only_member(zipfile.ZipFile(file), path)
    return file


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
    if len(names) != 1:
        raise DataError(f"{path} is an archive of {quoted(names)}. Unpack it, or if it is a workbook, name it .xlsx.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:
        raise DataError(f"Cannot unpack {path}: {error}. Unpack it first.") from error
