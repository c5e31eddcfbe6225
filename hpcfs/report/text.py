"""Formats results as text, for the final console summary and the HTML report."""

import textwrap
from pathlib import Path

import numpy as np

from hpcfs.data.synthetic import DEMO_SOURCE, format_recovery
from hpcfs.evaluation.estimates import GainEstimate, ScoreEstimate
from hpcfs.evaluation.intervals import Interval
from hpcfs.report.models import format_formulas, format_shift
from hpcfs.selection.filters.discoveries import DEFAULT_FDR
from hpcfs.workflow.aggregation.artifacts import build_artifact
from hpcfs.workflow.aggregation.job_results import Contrast, DatasetResults, JobResults
from hpcfs.workflow.aggregation.method_results import MethodResults
from hpcfs.workflow.job import Job

MIN_STABLE, MIN_PARTLY_STABLE = 0.75, 0.4
"""The stability index thresholds for excellent and for fair agreement, from Nogueira et al."""
MIN_CORE_FRACTION = 0.5
"""The fraction of the smallest panel that all runs must select for panels not to be "largely different"."""
MAX_FEATURES_SHOWN = 20
MAX_COMPONENT_R2 = 0.3
"""The explained fraction above which population structure is more likely the outcome than a confounder."""
MAX_DETAILED_METHODS = 3
"""The maximum method count for a detailed summary. Above it, the summary is a table with one row per method."""
WRAPPER = textwrap.TextWrapper(116, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


def format_interval(estimate: ScoreEstimate) -> str:
    if estimate.interval is None:
        return "too few batches for an interval"
    return "95% interval {} to {}".format(*map(estimate.metrics.format_score, estimate.interval))


def format_estimate(estimate: ScoreEstimate) -> str:
    if estimate.score is None or estimate.chance is None:
        return f"not defined, since {estimate.metrics.explain_missing_score()}"
    score, chance = map(estimate.metrics.format_score, (estimate.score, estimate.chance))
    return f"{score} ({format_interval(estimate)}; chance {chance})"


def format_difference(difference: float) -> str:
    """Format a difference of two scores in percentage points."""
    return f"{100 * difference:+z.1f}"


def format_difference_range(interval: Interval) -> str:
    return " to ".join(map(format_difference, interval))


def format_difference_interval(interval: Interval | None) -> str:
    return f"95% interval {format_difference_range(interval)}" if interval else "too few batches for an interval"


def format_gain(gain: GainEstimate) -> str:
    return f"{format_difference(gain.difference)} percentage points ({format_difference_interval(gain.interval)})"


def format_contrast(contrast: Contrast) -> str:
    conclusion = "the difference is not established" if contrast.mark == "not established" else contrast.mark
    interval = format_difference_interval(contrast.difference_interval)
    points = f"{format_difference(contrast.difference)} percentage points ({interval})"
    return f"{contrast.method} against {contrast.against}: {conclusion}; {points}, p = {contrast.p_holm:.2g}"


def format_no_signal(estimate: ScoreEstimate, gain: GainEstimate | None = None) -> str:
    """Return why `estimate`, or its `gain` over the covariates, shows no signal; "" if it does or is undefined."""
    if (gain or estimate).signal_found or estimate.score is None:
        return ""
    if estimate.below_chance:
        hint = "Look for swapped labels, or for an outcome that is confounded with batches or groups."
        return f"No signal was found: the whole interval is below chance. {hint}"
    if gain:
        cause = "the panel is not shown to add to the covariates"
    elif estimate.interval is None:
        cause = "the batches do not both beat chance"
    else:
        cause = "the ROC AUC is not clearly above chance" if estimate.uses_auc else "the interval includes chance"
    return f"No signal was found: {cause}, so this panel may be noise."


def format_stability(method: MethodResults) -> str:
    """Describe the stability index. It discounts chance agreement, so it is low if panels hold most features."""
    stability, core_count = method.stability or 0.0, method.count_core_features()
    sizes = [len(run.selection.columns) for run in method.held_out.values()]
    if stability >= MIN_STABLE:
        return "nearly the same features every time"
    if stability >= MIN_PARTLY_STABLE:
        return "a stable core, and others that vary"
    if core_count and core_count >= MIN_CORE_FRACTION * min(sizes):
        size_range = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        core = f"every run chose the same {core_count:,} of the {method.data.shape[1]:,} features"
        return f"{core}, in panels of {size_range}; the index is low because large panels also overlap by chance"
    return "largely different features each time"


def _format_headline(prefix: str, estimate: ScoreEstimate, gain: GainEstimate | None) -> str:
    title = f"{prefix} {estimate.metrics.score_title}"
    if gain is None:
        return f"{title}: {format_estimate(estimate)}"
    return f"{title} that the panel adds to the covariates: {format_gain(gain)}"


def _format_metrics(subject: str, estimate: ScoreEstimate, gain: GainEstimate | None) -> list[str]:
    """Return the scores with and without the panel if there is a `gain`, and then the other metrics."""
    lines = []
    if gain:
        subject += " with the covariates"
        lines.append(f"Covariates alone: {format_estimate(gain.baseline)}")
        lines.append(f"Panel and covariates together: {format_estimate(gain.full)}")
    return lines + [f"{subject}, {text}" for text in estimate.metrics.format_metrics(estimate.other_intervals)]


def format_held_out_details(method: MethodResults) -> list[str]:
    """Return lines on the held-out runs' other metrics, shifts, batches and permutation test."""
    if (held_out := method.held_out_estimate) is None:
        return []
    gain = method.held_out_gain
    lines = _format_metrics("Held out", held_out, gain)
    shifts = (shift for run in method.held_out.values() for shift in run.shifts)
    lines += [format_shift(shift) for shift in shifts if shift.shifted]
    for name, batch in held_out.batches.items():
        line = f"Held-out batch {name}: {format_estimate(batch)}, {batch.metrics.n_samples} samples"
        batch_gain = gain.batches.get(name) if gain and batch.score is not None else None
        lines.append(f"{line}; the panel adds {format_gain(batch_gain)}" if batch_gain else line)
    permuted = (run.validation for runs in method.permuted for run in runs.values() if run.validation)
    if test := method.permutation_test:
        title = "Permutation test of what the panel adds" if gain else "Permutation test"
        lines.append(f"{title}: p = {test.p_value:.3g} from {test.permutations} shuffles")
    elif gain and any(method.permuted) and not any(validation.baseline_predictions for validation in permuted):
        lines.append("No permutation test: the stored shuffles ignore the covariates. Run the job with another --out")
    return lines


def format_test_details(method: MethodResults) -> list[str]:
    if method.test_estimate is None or method.final is None:
        return []
    lines = _format_metrics("On the test set", method.test_estimate, method.test_gain)
    return lines + [format_shift(shift) + ("; see shift.csv" if shift.shifted else "") for shift in method.final.shifts]


def format_size_advice(method: MethodResults) -> list[str]:
    """Return a line on the smallest panel that does about as well as the best, if the job has a front."""
    if (smallest := method.smallest_panel) is None:
        return []
    size, command = smallest.n_features, f"`hpcfs export DIR --n-features {smallest.n_features}` writes its model."
    if size == smallest.best_n_features:
        return [f"The best held-out size is {size}, and no smaller panel is within two points of it. {command}"]
    interval = format_difference_interval((smallest.interval_low, smallest.interval_high))
    return [
        f"The smallest panel within two points of the best size ({smallest.best_n_features}) has {size} "
        f"{'feature' if size == 1 else 'features'}. It costs {100 * smallest.cost:.1f} points ({interval}, widened "
        f"because the held-out scores chose both sizes). {command}"
    ]


def format_ratio_notes(job: Job, method: MethodResults) -> list[str]:
    """Return the formula of a ratio model, and its reference features."""
    if not (method.final and method.final.selection.has_ratios and (artifact := build_artifact(job, method))):
        return []
    references = ", ".join(row.feature for row in method.describe_panel() if row.role == "reference")
    note = "Each feature stands for its log2 value, and model.csv has the exact weights."
    return [
        *format_formulas(artifact, is_brief=True),
        note + (f" Reference features: {references}." if references else ""),
    ]


def format_panel_notes(method: MethodResults, fdr: float | None) -> list[str]:
    """Return lines on the panel's q-values at the rate `fdr`, and on the use of the nonlinear model."""
    if method.final is None or not method.entry.selects:
        return []
    lines, rate, panel = [], fdr or DEFAULT_FDR, method.final.selection.columns
    if (discoveries := method.get_discoveries(rate)) and len(columns := discoveries.columns):
        lines.append(
            f"{np.isin(panel, columns).sum():,} of the panel's {len(panel):,} features have a q-value of at most "
            f"{rate:g}. The whole data set has {len(columns):,} (see discoveries.csv), of which up to about "
            f"{rate:.0%} are expected to be chance findings. Other features may help to predict, but are unproven."
        )
        if (leads := method.get_leads(columns)) is not None:
            lines.append(f"Linked discoveries are grouped into loci: {len(np.unique(leads)):,}.")
    elif discoveries:
        consequence = "each could be a chance finding. More samples may show some"
        lines.append(f"No feature has a q-value of at most {rate:g}: {consequence}.")
    if (explained := method.final.component_r2 or 0) > MAX_COMPONENT_R2:
        lines.append(
            f"The principal components explain {explained:.0%} of the outcome's variance, and the selection ignores "
            "that part. If ancestry is what you predict, give --components 0."
        )
    if not len(panel):
        lines.append("With no panel, no model is written.")
    is_nonlinear = [run.selection.has_interactions for run in method.held_out.values()]
    if method.final.selection.has_interactions:
        lines.append(
            "Nearest neighbours clearly beat the linear model within the training rows, so features seem to act "
            "together. The panel is ReliefF's, and its model is nonlinear, with no coefficient for a marker. q-values "
            "see only single effects."
        )
    if any(is_nonlinear):
        lines.append(f"{sum(is_nonlinear)} of the {len(is_nonlinear)} held-out runs chose the nonlinear model.")
    return lines


def _format_method(method: MethodResults, is_synthetic: bool, job: Job) -> list[str]:
    settings = job.settings
    held_out, test, final = method.held_out_estimate, method.test_estimate, method.final
    lines = []
    if held_out:
        run_count = f", {len(method.held_out)} runs" if len(method.held_out) > 1 else ", 1 run"
        lines.append(_format_headline("Held-out", held_out, method.held_out_gain) + run_count)
        lines += [format_no_signal(held_out, method.held_out_gain), *format_held_out_details(method)]
    if test:
        lines += [_format_headline("Test-set", test, method.test_gain), *format_test_details(method)]
        if not held_out or test.below_chance:
            lines.append(format_no_signal(test, method.test_gain))
    if not held_out and not test:
        lines.append("No held-out runs, so the score on new samples is not known.")
    score = method.statistics["search_score"].mean if held_out else final.selection.search_score if final else None
    if score is not None:
        formatted = method.data.metrics_type.format_score(score)
        lines.append(f"Search score: {formatted} (on the samples it was chosen on; not to be reported)")
    if method.stability is not None:
        lines.append(f"Stability: {method.stability:.2f} ({format_stability(method)})")
    if final:
        count, rows = len(final.selection.columns), method.describe_panel(MAX_FEATURES_SHOWN)
        names = ", ".join(f"{row.feature} ({row.symbol})" if row.symbol else row.feature for row in rows)
        lines.append(f"Panel of {count:,}: {names or 'none'}{', ...' if count > MAX_FEATURES_SHOWN else ''}")
        lines += format_panel_notes(method, settings.fdr)
        is_largest = count == max(final.selection.scores_by_size or [-1])
        lines += format_ratio_notes(job, method) + format_size_advice(method)
        if (
            is_largest
            and not method.smallest_panel
            and not (settings.n_features or settings.max_features or settings.fdr)
        ):
            lines.append("No smaller panel was clearly better. For one, give --n-features or --fdr.")
        if final.model and final.model.holds_training_values:
            advice = "treat it as their data"
            lines.append(f"Its saved model holds the training samples' values of these features; {advice}.")
        lines += [format_recovery(method.data.get_feature_names(final.selection.columns))] if is_synthetic else []
    return lines


def _format_table_row(data: DatasetResults, method: MethodResults, held_out: ScoreEstimate) -> str:
    gain, format_score = method.held_out_gain, held_out.metrics.format_score
    values = gain.difference if gain else held_out.score, *((gain or held_out).interval or (None, None))
    fields = ["-" if value is None else (format_difference if gain else format_score)(value) for value in values]
    search_score = method.statistics["search_score"].mean
    fields.append("-" if search_score is None else format_score(search_score))
    line = "  {:14}{:>6}  {:>6} to {:>6}  {:>6}".format(method.name, *fields)
    line += f"{method.statistics['n_selected'].mean:10,.1f}"
    if contrast := data.contrasts.get(method.name):
        line += f"  {contrast.mark} ({format_difference_range(contrast.difference_interval)})"
    return f"{line}  no signal was found" if format_no_signal(held_out, gain) else line


def _format_table(data: DatasetResults) -> list[str]:
    title = f"held-out {data.summary.metrics_type.score_title}"
    gain = next((method.held_out_gain for method in data.methods if method.held_out_gain), None)
    if gain:
        title = f"points of {title} that the panel adds to the covariates"
    lines = [f"{data.summary.name}: {title}, its 95% interval, search score, features"]
    scored = ((method, method.held_out_estimate) for method in data.methods)
    lines += [_format_table_row(data, method, estimate) for method, estimate in scored if estimate]
    if gain:
        lines.append(f"  Covariates alone: {format_estimate(gain.baseline)}")
    for method in data.methods:
        if method.test_gain:
            lines.append(f"  {method.name} on the test set: the panel adds {format_gain(method.test_gain)}")
        elif method.test_estimate:
            lines.append(f"  {method.name} on the test set: {format_estimate(method.test_estimate)}")
    shifts = (shift for method in data.methods[:1] if method.final for shift in method.final.shifts)
    lines += [f"  {format_shift(shift)}." for shift in shifts if shift.shifted]
    conventions = data.summary.target.get_conventions()
    lines += [f"  (the {name.replace('_', ' ')} is {value})" for name, value in conventions.items() if value]
    legend = f"  (the difference from {data.methods[0].name} by the corrected t-test, and its 95% interval in points)"
    return [*lines, legend, ""]


def format_closing_summary(results: JobResults, directory: Path) -> str:
    lines = [""]
    for data, source in zip(results.datasets, results.job.get_sources()):
        if len(data.methods) > MAX_DETAILED_METHODS and any(method.held_out_estimate for method in data.methods):
            lines += _format_table(data)
            continue
        for method in data.methods:
            lines.append(f"{method.name} on {data.summary.name}")
            for line in _format_method(method, source.path == DEMO_SOURCE, results.job):
                lines += WRAPPER.wrap(line)
            lines.append("")
        lines += map(format_contrast, data.contrasts.values())
    if results.finished < results.planned:
        lines.append(f"Only {results.finished:,} of {results.planned:,} runs are finished.")
    first = "report.html" if (directory / "report.html").exists() else "selected.csv"
    return "\n".join([*lines, f"Results are in {directory}; start with {first}."])
