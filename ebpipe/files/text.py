"""A text file, gzipped or not and in any usual encoding, as blocks of whole lines."""

import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from ebpipe.core.errors import require

BLOCK = 2**22  # characters
MAX_LINE = 2**24


def open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_gzip else path.open("rb")


def encoding_of(path: Path) -> str:
    """Judged on the first stretch that is not ASCII, however far down it is."""
    with open_bytes(path) as file:
        stretches = iter(lambda: file.read(2**20) + file.readline(MAX_LINE), b"")
        sample = next((stretch for stretch in stretches if not stretch.isascii()), None)
    if sample is None:
        return "utf_8"
    from charset_normalizer import from_bytes

    whole_characters = sample.removesuffix(b"\n") if len(sample) % 2 else sample
    matches = from_bytes(whole_characters, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
    require(matches, "it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return max(match.encoding for match in matches)  # utf_8 over cp1252, which can decode the same bytes


def text_blocks(path: Path, encoding: str, size: int | None = None) -> Iterator[str]:
    """Blocks that end with a line, and outside any quoted cell. Every line ends in a line feed."""
    with io.TextIOWrapper(open_bytes(path), encoding) as file:
        while block := file.read(size or BLOCK):
            parts = [block.removeprefix("\ufeff"), file.readline(MAX_LINE)]
            require(len(parts[1]) < MAX_LINE, f"a line is longer than {MAX_LINE:,} characters.")
            quotes = sum(part.count('"') for part in parts if '"' in part)
            # A quote that stays open for so many lines is a stray one, as in 5" disk.
            while quotes % 2 and len(parts) < 10_000 and (line := file.readline(MAX_LINE)):
                parts.append(line)
                quotes += line.count('"')
            block = "".join(parts)
            require("\0" not in block, "it holds zero bytes, so it is damaged or is not text.")
            yield block if block.endswith("\n") else block + "\n"
