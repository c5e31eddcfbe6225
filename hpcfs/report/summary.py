"""Builds the content of summary.json."""

from hpcfs.evaluation.estimates import GainEstimate, ScoreEstimate
from hpcfs.report.csv_text import Row
from hpcfs.workflow.aggregation.job_results import DatasetResults, JobResults
from hpcfs.workflow.aggregation.method_results import MethodResults

_SHIFT_FIELDS = ("batch", "samples", "shifted", "aligned")


def _summarize_estimate(estimate: ScoreEstimate, gain: GainEstimate | None = None) -> Row:
    summary: Row = {"samples": estimate.metrics.n_samples, **estimate.metrics.compute_metrics()}
    summary |= {"interval": estimate.interval, "chance": estimate.chance}
    summary |= {"other_intervals": estimate.other_intervals, **estimate.metrics.get_details()}
    summary |= {"signal_found": (gain or estimate).signal_found, "below_chance": estimate.below_chance}
    if estimate.batches:
        gains = gain.batches if gain else {}
        batches = estimate.batches.items()
        summary["batches"] = [{"batch": name} | _summarize_estimate(batch, gains.get(name)) for name, batch in batches]
    return summary


def _summarize_method(method: MethodResults) -> Row:
    data, final = method.data, method.final
    summary: Row = {"method": method.name, "revision": method.entry.revision, "runs": len(method.held_out)}
    test = method.test_estimate and _summarize_estimate(method.test_estimate, method.test_gain)
    summary |= {"held_out": None, "test": test, "panel": None}
    if method.held_out_estimate:
        statistics = {name: statistic._asdict() for name, statistic in method.statistics.items()}
        frequent = method.get_most_frequent()
        summary["search_score"] = statistics.pop("search_score")
        summary["held_out"] = _summarize_estimate(method.held_out_estimate, method.held_out_gain) | statistics
        summary["stability"] = method.stability
        summary["most_frequent"] = dict(zip(data.get_feature_names(frequent), map(method.get_frequency, frequent)))
        summary["permutation_test"] = method.permutation_test and method.permutation_test._asdict()
    for name, gain in (("covariates_alone", method.held_out_gain), ("test_covariates_alone", method.test_gain)):
        if gain:
            added = {"panel_adds": gain.difference, "panel_adds_interval": gain.interval, "p_value": gain.p_value}
            summary[name] = _summarize_estimate(gain.baseline) | added
    if final and final.shifts:
        summary["test_cohorts"] = [{name: getattr(shift, name) for name in _SHIFT_FIELDS} for shift in final.shifts]
    if final:
        features = data.get_feature_names(final.selection.columns)
        summary["panel"] = {"features": features, "search_score": final.selection.search_score}
    summary["smallest_panel"] = method.smallest_panel and method.smallest_panel._asdict()
    return summary | {"by_size": method.by_size and method.by_size._asdict()}


def _summarize_dataset(data: DatasetResults) -> Row:
    dataset, contrasts = data.summary, data.contrasts.values()
    comparison = [item._asdict() | {"mark": item.mark, "rank_sum_mark": item.rank_sum_mark} for item in contrasts]
    return {
        "name": dataset.name,
        "samples": dataset.shape[0],
        "features": dataset.shape[1],
        "outcome": dataset.target.kind,
        **dataset.target.build_summary_entries(),
        "missing_values": dataset.missing_values,
        "constant_features": len(dataset.constant_columns),
        "faint_features": dataset.faint_count,
        "warnings": dataset.warnings,
        "methods": list(map(_summarize_method, data.methods)),
        "comparison": comparison,
    }


def build_summary(results: JobResults) -> Row:
    methods = results.job.methods
    return {
        "complete": results.finished == results.planned,
        "runs_planned": results.planned,
        "runs_finished": results.finished,
        "failed": results.manifest.failed,
        "datasets": list(map(_summarize_dataset, results.datasets)),
        "settings": results.job.to_options(),
        "search_settings": {name: entry.own_settings for name, entry in methods.items() if entry.own_settings},
        "versions": results.manifest.versions,
    }
