"""Exit codes, exceptions, and helpers that format error messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral

EXIT_SUCCESS, EXIT_FAILURE, EXIT_BAD_INPUT, EXIT_STOPPED = 0, 1, 2, 75


class InputError(ValueError):
    """The user's data, settings or output directory are invalid. The message names the cause."""


class MissingOutcomeError(InputError):
    """The file is readable, but no outcome is specified."""


class UnknownSettingError(InputError):
    """A setting does not exist. `args` is (name, known names), so that the CLI can reword it for flags."""

    def __str__(self) -> str:
        return str(build_unknown_error("setting", *self.args))


class JobStoppedError(Exception):
    """A signal or the wall time stopped the job after a checkpoint."""


class JobFailedError(Exception):
    """A task failed on an MPI rank. The message contains that rank's traceback."""


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Return the first `max_count` of `names` in quotes, followed by the count of omitted names."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def build_unknown_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not in `known`, suggesting the closest match."""
    known = [str(entry) for entry in known]
    if nearest := get_close_matches(name, known[:20_000], n=1):
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {kind} {name!r}" + (f"; choose from {format_names(known)}" if known else ""))


def require_count(name: str, value: object, minimum: int, maximum: int | None = None) -> None:
    if not isinstance(value, Integral) or int(value) < minimum or (maximum is not None and int(value) > maximum):
        bounds = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}")


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.{1 if seconds < 10 * length else 0}f} {unit}"
    return f"{max(seconds, 1):.0f} s"
