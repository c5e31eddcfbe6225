"""Fast feature selection with honest accuracy figures, on a laptop or an MPI cluster."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.4.0"
__all__ = ["CSOSelector", "ConsensusSelector", "Dataset", "FilterSelector", "Fitness", "InputError", "PanelClassifier"]
__all__ += ["PanelRegressor", "PanelSurvival", "SFLASelector", "Search", "load", "load_model", "rank_features"]
__all__ += ["calibrate", "export", "relieff", "run"]
_NAMES_BY_MODULE = {
    "api.filters": ("rank_features", "relieff"),
    "api.fitness": ("Fitness",),
    "api.jobs": ("run",),
    "api.models": ("calibrate", "export", "load_model"),
    "api.panels": ("PanelClassifier", "PanelRegressor", "PanelSurvival"),
    "api.selectors": ("ConsensusSelector", "CSOSelector", "FilterSelector", "SFLASelector"),
    "data.dataset": ("Dataset",),
    "errors": ("InputError",),
    "readers.loading": ("load",),
    "selection.search.public": ("Search",),
}

if TYPE_CHECKING:
    from hpcfs.api.filters import rank_features, relieff
    from hpcfs.api.fitness import Fitness
    from hpcfs.api.jobs import run
    from hpcfs.api.models import calibrate, export, load_model
    from hpcfs.api.panels import PanelClassifier, PanelRegressor, PanelSurvival
    from hpcfs.api.selectors import ConsensusSelector, CSOSelector, FilterSelector, SFLASelector
    from hpcfs.data.dataset import Dataset
    from hpcfs.errors import InputError
    from hpcfs.readers.loading import load
    from hpcfs.selection.search.public import Search
else:
    # Public names load on first use, so that `--help` and MPI workers import only what they need.
    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"hpcfs.{module}"), name)
        raise AttributeError(f"module 'hpcfs' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
