"""On-disk cache of compiled code that nodes can share without locking.

Each entry is one atomically replaced, checksummed file, named after everything that its code depends on. There is no
index file to become inconsistent. The lock only avoids duplicate compilation.
"""

import fcntl
import hashlib
import logging
import os
import socket
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

log = logging.getLogger("hpcfs")

LOCK_TIMEOUT_SECONDS = 120.0
"""The lock timeout: several times the slowest compilation, so a longer holder is probably suspended."""
LOG_DELAY_SECONDS = 2.0
"""The minimum lock wait that is logged."""
POLL_SECONDS = 0.05
"""Interval between lock attempts; short compared with any compilation."""
DIGEST_LENGTH = 24
"""Hexadecimal digits in a name: 96 bits, too many to collide by chance."""


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:DIGEST_LENGTH]


@cache
def get_private_directory() -> Path:
    """Return a temporary directory that is private to this user and node."""
    directory = Path(tempfile.gettempdir(), f"hpcfs-{os.getuid()}-{socket.gethostname()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    # Cached kernels are executable, so a directory owned by another user must not be used.
    return directory if directory.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp(prefix="hpcfs-"))


@cache
def get_cache_directory() -> str:
    """Return the first writable candidate directory for compiled kernels."""
    package_directory = Path(__file__).resolve().parent
    name = f"hpcfs-{compute_digest(str(package_directory))}"  # installations do not replace each other's entries
    configured = os.environ.get("NUMBA_CACHE_DIR")
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    candidates = [Path(configured, name).absolute()] if configured else []
    candidates.append(package_directory / "__pycache__")
    if os.path.isabs(user_cache):  # relative if the user has no home directory
        candidates.append(Path(user_cache, "numba", name))
    for directory in candidates:
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return str(directory)
    return str(get_private_directory() / name)


@dataclass(frozen=True)
class CacheEntry:
    """The cache file of one kernel variant: a combination of argument types, CPU and compiler."""

    kernel: str
    variant: str
    source_stamp: int

    @property
    def path(self) -> Path:
        return Path(get_cache_directory(), f"{self.kernel}-{self.variant}.kernel")

    def _compute_checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(repr(self).encode() + code).hexdigest().encode()

    def read(self) -> bytes | None:
        """Return the cached code, or None if it is missing, corrupt or compiled from different source."""
        try:
            checksum, _, code = self.path.read_bytes().partition(b"\n")
        except OSError:
            return None
        return code if checksum == self._compute_checksum(code) else None

    def write(self, code: bytes) -> None:
        temporary_path = self.path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(self._compute_checksum(code) + b"\n" + code)
            temporary_path.replace(self.path)
        except OSError as error:
            log.warning("Could not cache a compiled kernel: %s", error)
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    @contextmanager
    def lock_compilation(self) -> Iterator[None]:
        """Hold this entry's node-local lock, unless the entry is already cached or the wait times out."""
        with ExitStack() as stack:
            if self.read() is None:
                with suppress(OSError):  # where locks do not work, each process compiles for itself
                    lock_path = get_private_directory() / f"{compute_digest(str(self.path))}.lock"
                    lock = stack.enter_context(open(lock_path, "a+"))
                    self._wait_for_lock(lock)
            yield

    def _wait_for_lock(self, lock: IO[str]) -> None:
        start = time.monotonic()
        is_logged = False
        while not _try_lock(lock) and self.read() is None:
            elapsed = time.monotonic() - start
            if elapsed > LOCK_TIMEOUT_SECONDS:
                owner = _read_lock_owner(lock)
                log.warning("Process %s has not finished %s; compiling it here too.", owner, self.kernel)
                return
            if elapsed > LOG_DELAY_SECONDS and not is_logged:
                log.info("Waiting for process %s, which is compiling %s.", _read_lock_owner(lock), self.kernel)
                is_logged = True
            time.sleep(POLL_SECONDS)


def _try_lock(lock: IO[str]) -> bool:
    """Return True if an exclusive lock on `lock` was acquired. Unlike with `flock`, forks do not inherit it."""
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return False
    lock.truncate(0)
    print(os.getpid(), file=lock, flush=True)
    return True


def _read_lock_owner(lock: IO[str]) -> str:
    lock.seek(0)
    return lock.read().strip()
