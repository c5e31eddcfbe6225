"""Detects from environment variables which launcher, if any, started this process as a rank."""

import os
from typing import NamedTuple


class LaunchInfo(NamedTuple):
    launcher: str
    rank: int
    size: int
    is_exact: bool = True
    """If False, the launcher reports the size only to MPI, and `size` is a lower bound."""


def detect_launch() -> LaunchInfo | None:
    """Return this process's launch, or None. mpirun has priority: its ranks also inherit SLURM's variables."""
    return _detect_mpirun() or (None if _is_interactive_shell() else _detect_scheduler())


def _get_env_int(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _read_exact_launch(launcher: str, rank: str, size: str) -> LaunchInfo | None:
    return LaunchInfo(launcher, _get_env_int(rank), _get_env_int(size)) if _get_env_int(size) else None


def _read_inexact_launch(launcher: str, rank: str, size_on_node: str = "") -> LaunchInfo | None:
    if rank not in os.environ:
        return None
    min_size = max(_get_env_int(rank) + 1, _get_env_int(size_on_node))
    return LaunchInfo(launcher, _get_env_int(rank), min_size, is_exact=False)


def _detect_mpirun() -> LaunchInfo | None:
    if open_mpi := _read_exact_launch("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"):
        return open_mpi
    if "PMI_PORT" in os.environ and "PMI_ID" in os.environ:  # -pmi-port
        return _read_inexact_launch("Hydra", "PMI_ID", "MPI_LOCALNRANKS")
    if "MPI_LOCALNRANKS" in os.environ:
        hydra = _read_exact_launch("Hydra", "PMI_RANK", "PMI_SIZE")
        return hydra or _read_inexact_launch("Hydra", "PMIX_RANK", "MPI_LOCALNRANKS")
    if "SLURM_STEP_NUM_TASKS" not in os.environ:  # srun's cray_shasta plugin sets PALS's variables too
        return _read_inexact_launch("PALS", "PALS_RANKID", "PALS_LOCAL_SIZE")
    return None


def _detect_scheduler() -> LaunchInfo | None:
    # SLURM_NTASKS is ignored on purpose: serial commands in a batch script have it too.
    srun = _read_exact_launch("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    pmi = _read_exact_launch("PMI", "PMI_RANK", "PMI_SIZE")
    pmix = _read_inexact_launch("PMIx", "PMIX_RANK")
    is_srun_pmi = pmi is None or (srun is not None and pmi.size == srun.size)
    is_srun_pmix = pmix is None or os.environ.get("PMIX_NAMESPACE", "").startswith("slurm")
    return srun if srun and is_srun_pmi and is_srun_pmix else pmi or pmix


def _is_interactive_shell() -> bool:
    """Return True if this process only inherited its variables from the shell of `srun --pty` or `salloc`.

    The ranks of an srun that is started from that shell inherit SLURM_PTY_PORT, but not the terminal.
    """
    return "SLURM_PTY_PORT" in os.environ and _get_env_int("SLURM_TASK_PID") != os.getpid() and _has_terminal()


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True
