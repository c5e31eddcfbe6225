"""The settings that had an effect on a job, for the report."""

from hpcfs.options import OptionValues
from hpcfs.selection.method import SHARED_SETTINGS
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import METHODS, SEARCH_DEFAULTS
from hpcfs.workflow.aggregation.job_results import JobResults

CLASSIFIER_SETTINGS = {"classifier", "classifier_options", "scoring", "class_weight", "neighbors", "svm_cost"}
"""The classifier settings, which are unused if the target has a `model_name`."""


def _get_classifier_kinds(results: JobResults) -> set[str]:
    """Return the classifiers that score subsets or final panels."""
    job, kinds = results.job, set()
    for entry in job.methods.values():
        kinds.add(entry.final.kind)
        if "classifier" in entry.uses:
            defaults = METHODS[entry.source].defaults if entry.source in METHODS else SEARCH_DEFAULTS
            kinds.add(job.settings.classifier or defaults.classifier)
    return kinds


def get_used_settings(results: JobResults) -> OptionValues:
    job, kinds = results.job, _get_classifier_kinds(results)
    used = SHARED_SETTINGS.union(*(entry.uses for entry in job.methods.values()))
    unused = set(MethodSettings.__struct_fields__) - used
    if all(data.summary.target.model_name for data in results.datasets):
        unused |= CLASSIFIER_SETTINGS
    is_used = {
        "neighbors": "knn" in kinds,
        "svm_cost": "svm" in kinds or "classifier" in used,  # an embedded SVM uses it with any classifier
        "min_count": any(data.summary.faint_count for data in results.datasets),
        "folds": job.study.split == "kfold",
        "test_share": job.study.split == "holdout",
        "qc_spread": any(source.reading.qc for source in job.get_sources()),
    }
    unused |= {name for name, has_effect in is_used.items() if not has_effect}
    options = job.to_options()
    return {name: value for name, value in options.items() if name not in unused and value not in (None, [], {})}
