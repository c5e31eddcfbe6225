"""MPI initialization and shutdown. This module has no heavy imports, so it can run first."""

import os
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from hpcfs.errors import InputError
from hpcfs.parallel.launchers import detect_launch

if TYPE_CHECKING:
    from hpcfs.parallel.world import World

NO_LIBRARY_HINT = "load your cluster's MPI module, or `pip install mpich`"
_SRUN_PLUGINS = {"Open MPI": "pmix", "Cray MPICH": "cray_shasta"}


def limit_library_threads() -> None:
    """Limit BLAS to one thread: hpcfs assigns the cores, and sums must not depend on the thread count."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"


def find_mpi_library() -> str | None:
    """Return the MPI library's name, or None. MPI is not initialized, which could abort or hang without a launcher."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    try:
        import mpi4py.MPI
    except ImportError, RuntimeError:
        return None
    from hpcfs.parallel import mpi

    return mpi.get_library_name()


def get_srun_plugin(library: str) -> str:
    return next((plugin for name, plugin in _SRUN_PLUGINS.items() if library.startswith(name)), "pmi2")


def _set_intel_pmi_library() -> None:
    """Set I_MPI_PMI_LIBRARY to SLURM's PMI-2 library, without which Intel MPI cannot start under srun."""
    srun = shutil.which("srun")
    prefix = Path(srun).resolve().parents[1] if srun else Path("/usr")
    patterns = ("lib*/libpmi2.so*", "lib*/*/libpmi2.so*")
    if paths := [path for pattern in patterns for path in sorted(prefix.glob(pattern))]:
        os.environ.setdefault("I_MPI_PMI_LIBRARY", str(paths[0]))


def _build_mismatch_error(library: str, size: int) -> InputError:
    hint = f"Use the mpirun of that library or srun --mpi={get_srun_plugin(library)}"
    if library.startswith("Intel MPI"):
        hint += " with I_MPI_PMI_LIBRARY set to SLURM's libpmi2.so"
    cause = f"the launcher started {size} processes, but {library} sees each as a job of its own"
    return InputError(f"{cause}. {hint}, or set MPI4PY_LIBMPI to the launcher's libmpi.")


def connect_world() -> World:
    """Return the MPI world under a launcher, and otherwise a world of the local cores."""
    from hpcfs.parallel.groups import count_local_cores
    from hpcfs.parallel.world import World

    if (launch := detect_launch()) is None:
        return World(count_local_cores())
    # `mpirun -n 1` means one core; `srun -n 1 -c 8` means eight.
    local_world = World(count_local_cores() if "SLURM_CPUS_PER_TASK" in os.environ else 1)
    library = None if launch.size == 1 and launch.is_exact else find_mpi_library()
    if library is None:
        if launch.size == 1:
            return local_world
        raise InputError(f"started as {launch.size} ranks, but no MPI library loads; {NO_LIBRARY_HINT}")
    from hpcfs.parallel import mpi

    if launch.launcher == "Open MPI" and library.startswith("MPICH"):  # MPI_Init would abort
        raise _build_mismatch_error(library, launch.size)
    if launch.launcher == "srun" and library.startswith("Intel MPI"):
        _set_intel_pmi_library()
    if (world := mpi.MpiWorld()).size > 1:
        return world
    if launch.size > 1:
        raise _build_mismatch_error(library, launch.size)
    return local_world


def exit_world(world: World, code: int) -> NoReturn:
    """Exit immediately, so that the launcher exits with `code`. Under srun, every rank must call this."""
    from hpcfs.parallel.world import flush_output

    if (launch := detect_launch()) and launch.launcher == "srun":  # srun handles MPI_Abort by SIGKILL, and exits 137
        flush_output()
        os._exit(code)
    world.abort(code)


def wait_for_root_output() -> None:
    """Give rank 0 time to print its error before the launcher kills it. Ranks under MPI already wait for it."""
    if not (mpi := sys.modules.get("hpcfs.parallel.mpi")) or not mpi.is_multi_rank():
        time.sleep(3)
