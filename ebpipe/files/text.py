"""A file's bytes, out of any archive; and its text, as blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

from ebpipe.core.errors import InputError, require
from ebpipe.files.request import Request

BLOCK = 2**22  # characters
MAX_LINE = 2**24
ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "cp1252": "Windows-1252",
}  # the last decodes nearly anything
NAME_ENCODING = "Name its `encoding`, such as windows-1250 or shift-jis"
WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


def _open_zstd(path: Path) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(path.open("rb"), "zstd"))


COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}


@dataclass(frozen=True)
class Content:
    """What a file holds, under the name that it has once it is unpacked."""

    name: PurePath
    open: Callable[[], IO[bytes]]
    is_packed: bool = True

    @classmethod
    def of(cls, path: Path, request: Request) -> "Content":
        with path.open("rb") as file:
            start = file.read(8)
        for magic, opener in COMPRESSIONS.items():
            if start.startswith(magic):
                has_suffix = path.suffix.lower() in (".gz", ".bgz", ".bz2", ".xz", ".zst")
                return cls(PurePath(path.stem if has_suffix else path.name), partial(opener, path))
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(path) as archive:
                names = [n for n in archive.namelist() if n[-1] != "/" and PurePath(n).name[0] != "."]
            if WORKBOOK_PARTS.isdisjoint(names):
                tables = [name for name in names if not PurePath(name).name.lower().startswith("readme")]
                member = request.choose("file", names, tables) if names[1:] else names[0]
                return cls(PurePath(member), partial(_open_member, path, member))
        return cls(PurePath(path.name), lambda: path.open("rb"), is_packed=False)


def _open_member(path: Path, member: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:  # an open member keeps the file open
        return archive.open(member)


def encoding_of(content: Content, request: Request) -> str:
    """The one given, or else the one that fits the first stretch that is not ASCII, however far down."""
    encoding = request.options.encoding
    if not encoding:
        with content.open() as file:
            stretches = iter(lambda: file.read(2**20) + file.readline(MAX_LINE), b"")
            sample = next((stretch for stretch in stretches if not stretch.isascii()), None)
        encoding = _encoding_of(sample) if sample else "UTF-8"
    if not encoding.upper().startswith("UTF-8"):
        advice = "" if request.options.encoding else " If letters look wrong, name its `encoding`."
        request.note(f"Read the text as {encoding}.{advice}")
    return encoding


def _encoding_of(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    whole_characters = sample.removesuffix(b"\n") if len(sample) % 2 else sample
    matches = from_bytes(whole_characters, cp_isolation=list(ENCODINGS), threshold=10)
    fitting = [name for codec, name in ENCODINGS.items() if codec in [match.encoding for match in matches]]
    require(fitting, f"it is in no known format, nor text in UTF-8, UTF-16 or Windows-1252. {NAME_ENCODING}.")
    return fitting[0]


def text_blocks(content: Content, encoding: str, size: int | None = None) -> Iterator[str]:
    """Blocks that end with a line, and outside any quoted cell. Every line ends in a line feed."""
    try:
        with io.TextIOWrapper(content.open(), encoding) as file:
            while block := file.read(size or BLOCK):
                parts = [block, file.readline(MAX_LINE)]
                require(len(parts[1]) < MAX_LINE, f"a line is longer than {MAX_LINE:,} characters.")
                quotes = sum(part.count('"') for part in parts if '"' in part)
                # A quote that stays open for so many lines is a stray one, as in 5" disk.
                while quotes % 2 and len(parts) < 10_000 and (line := file.readline(MAX_LINE)):
                    parts.append(line)
                    quotes += line.count('"')
                block = "".join(parts).replace("\ufeff", "")  # files joined end to end have several
                require(
                    "\0" not in block,
                    "it holds zero bytes, so it is damaged or is no table. If it is UTF-16 text, set "
                    "`encoding` to utf-16-le.",
                )
                yield block if block.endswith("\n") else block + "\n"
    except UnicodeError:
        raise InputError(f"not all of it is text in {encoding}. {NAME_ENCODING}.") from None
