"""Open uncompressed or compressed files, and check their size against the memory limit."""

import bz2
import gzip
import io
import lzma
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcfs.errors import InputError
from hpcfs.matrix.limits import MAX_FEATURES, MAX_LINE_LENGTH, check_memory

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
CHUNK_BYTES = 1 << 20
SAMPLE_BYTES, SAFETY_FACTOR = 1 << 18, 1.1
"""The on-disk bytes from which the total field count is extrapolated, and the factor that covers the error."""
BYTES_PER_LINE = 120
"""The memory of one row name."""
MAX_COMPRESSION_RATIO, MAX_UNCHECKED_BYTES = 100, 1 << 28
"""Measurements compress about fivefold. Output that exceeds both this ratio and this size is rejected."""


@contextmanager
def prefix_errors(path: str | Path) -> Iterator[None]:
    """Convert any exception to an InputError whose message starts with `path`."""
    error_type: type[InputError] = InputError
    try:
        yield
    except UnicodeError:
        message = "it is not text in the expected encoding; add --encoding, such as cp1252 or utf-16"
    except ImportError as error:
        message = f"this format needs {error.name}; install hpcfs with its extra [all]"
    except InputError as error:
        error_type, message = type(error), str(error)
    except MemoryError:
        message = "it is past the limit of this job's memory"
    except OSError as error:
        message = error.strerror or f"it cannot be read ({error})"
    except Exception as error:
        message = f"it cannot be read ({type(error).__name__}: {error})"
    else:
        return
    raise error_type(f"{path}: {message}") from None


def strip_compression(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def get_suffix(path: Path) -> str:
    return strip_compression(path).suffix.lower()


def open_file(path: Path, mode: str = "rb", **options: Any) -> IO[Any]:
    return OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def find_first_file(*paths: Path) -> Path | None:
    """Return the first of `paths` that exists, with or without a compression suffix."""
    names = (Path(f"{path}{compression}") for path in paths for compression in ("", *OPENERS))
    return next((name for name in names if name.is_file()), None)


def find_sibling(path: Path, suffix: str) -> Path | None:
    """Return the existing file that has the stem of `path` and `suffix`, or None."""
    return find_first_file(*(strip_compression(path).with_suffix(variant) for variant in (suffix, suffix.upper())))


@contextmanager
def decompress(compressed: IO[bytes], opener: Any) -> Iterator[IO[bytes]]:
    """Yield `compressed` as a seekable temporary file, decompressed by `opener`; or unchanged if `opener` is None."""
    if opener is None:
        yield compressed
        return
    with opener(compressed) as stream, tempfile.TemporaryFile(buffering=0) as unbuffered:
        file = io.BufferedRandom(unbuffered)
        while chunk := stream.read(CHUNK_BYTES):
            try:
                file.write(chunk)
                file.flush()
            except OSError as error:
                directory = tempfile.gettempdir()
                raise InputError(f"cannot unpack it in {directory}: {error.strerror}; set TMPDIR to another") from None
            if file.tell() > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed.tell()):
                limit = f"{MAX_COMPRESSION_RATIO} times its size"
                raise InputError(f"it unpacks past the limit of {limit}; unpack it first")
        file.seek(0)
        yield file


def _check_counts(line_count: float, field_count: float) -> None:
    if line_count > MAX_FEATURES or field_count > MAX_FEATURES * (line_count + 1):
        unit = "lines" if line_count > MAX_FEATURES else "columns"
        raise InputError(f"it is past the limit of {MAX_FEATURES:,} {unit}")
    check_memory(8 * field_count + BYTES_PER_LINE * line_count, f"a table of over {int(line_count):,} lines")


def check_text_size(path: Path, separator: str) -> int:
    """Return the estimated field count of `path`. Raise InputError as soon as it exceeds a limit."""
    if not path.is_file():
        return 0
    line_count, field_count, line_length, size = 0, 0, 0, path.stat().st_size
    with path.open("rb") as compressed, OPENERS.get(path.suffix.lower(), lambda file: file)(compressed) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            codes = np.frombuffer(chunk, np.uint8)
            ends, returns, separators = (int(np.count_nonzero(codes == ord(char))) for char in ("\n", "\r", separator))
            ends = max(ends, returns)
            line_count, field_count = line_count + ends, field_count + ends + separators
            line_length = 0 if ends else line_length + len(chunk)
            if line_length > MAX_LINE_LENGTH:
                raise InputError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
            _check_counts(line_count, field_count)
            if line_count and compressed.tell() > SAMPLE_BYTES:
                with suppress(InputError):
                    scale = SAFETY_FACTOR * size / compressed.tell()
                    _check_counts(line_count * scale, field_count * scale)
                    return int(field_count * scale)
    return field_count
