"""Reads results.h5, recovering the valid records if it is corrupt."""

import json
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcfs.stage import Record
from hpcfs.storage import files
from hpcfs.storage.salvage import KEYS, ROOT, VERSION, salvage_records


class _Recovery(NamedTuple):
    """The records recovered from a file without a valid checksum trailer."""

    root: Record | None
    groups: dict[str, Record]
    damaged_groups: list[str]
    is_damaged: bool


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._version: tuple[int, ...] | None = None
        self._recovery: _Recovery | None = None

    def read_manifest(self) -> Record | None:
        root = recovery.root if (recovery := self._get_recovery()) else files.read_file(self.path)
        return None if root is None else {name: value for name, value in root.items() if name != "groups"}

    def read_groups(self, with_arrays: bool = True) -> dict[str, Record]:
        recovery = self._get_recovery()
        return dict(recovery.groups) if recovery else files.read_groups(self.path, with_arrays)

    def list_damaged_groups(self) -> list[str]:
        return recovery.damaged_groups if (recovery := self._get_recovery()) else []

    def is_damaged(self) -> bool:
        return recovery.is_damaged if (recovery := self._get_recovery()) else False

    def _get_recovery(self) -> _Recovery | None:
        """Return the recovered records, or None if the checksum is valid. The result is cached per file version."""
        if not self.path.is_file():
            return _Recovery(None, {}, [], is_damaged=False)
        status = self.path.stat()
        if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
            is_valid = files.verify_checksum(self.path)
            self._recovery = None if is_valid else _recover_file(self.path, has_bad_checksum=is_valid is False)
            self._version = version
        return self._recovery


def _recover_file(path: Path, has_bad_checksum: bool) -> _Recovery:
    head = salvage_records(path, [VERSION, ROOT])
    if not has_bad_checksum:
        files.check_version(path, head.get(VERSION, 0))
    root = head.get(ROOT) or _find_root_record(path.read_bytes())
    keys = root.get("groups", []) if root else salvage_records(path, [KEYS]).get(KEYS, [])
    groups = salvage_records(path, keys)
    damaged = [key for key in keys if key not in groups]
    is_damaged = has_bad_checksum or bool(damaged) or ROOT not in head or VERSION not in head
    if root is None and not has_bad_checksum:
        root = _rebuild_root_record(path.with_name("summary.json"), groups)
    return _Recovery(root, groups, damaged, is_damaged)


def _find_root_record(content: bytes) -> Record | None:
    """Return the root record from its JSON text or backup copy in `content`, if its CRC-32 is also present."""
    for text in re.findall(rb'\{"settings": [ -~]*', content):
        with suppress(ValueError):
            root, length = json.JSONDecoder().raw_decode(text.decode())
            if zlib.crc32(text[:length]).to_bytes(8, "little") in content:
                return root
    return None


def _rebuild_root_record(path: Path, groups: dict[str, Record]) -> Record | None:
    """Rebuild the root record from the settings in summary.json and the dataset fingerprints in `groups`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads(path.read_text("utf-8"))
        records = [groups[f"data-{index + 1}/dataset"] for index in range(len(summary["datasets"]))]
        datasets = [{name: record[name] for name in ("name", "runs", "fingerprint")} for record in records]
        return {name: summary[name] for name in ("settings", "versions", "failed")} | {"datasets": datasets}
    return None
