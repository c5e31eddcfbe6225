"""Generates a methods paragraph for publications."""

from collections import defaultdict
from collections.abc import Iterator

from hpcfs.preprocessing.transforms import TRANSFORMS
from hpcfs.workflow.aggregation.job_results import JobResults
from hpcfs.workflow.job import Job

IMPUTATIONS = {
    "auto": "the median of the training samples, or by a low value where they followed the outcome",
    "median": "the median of the training samples",
    "mean": "the mean of the training samples",
    "half-min": "half the minimum of the training samples",
}
SCALINGS = {"standard": "standardised", "rank": "rank-transformed", "none": "unscaled", "log ratios": "log-ratio"}


def _format_classifiers(job: Job) -> str:
    methods = defaultdict(list)
    for name, entry in job.methods.items():
        classifier = {
            "svm": f"a linear support vector machine (C = {entry.final.cost:g})",
            "knn": f"a {job.settings.neighbors}-nearest-neighbour classifier",
            "logistic": "a calibrated ridge logistic model",
            "nb": "Gaussian naive Bayes",
            "dlda": "diagonal linear discriminant analysis",
        }.get(entry.final.kind, entry.final.kind)
        classifier += " on principal components, fitted" if entry.final.variance else ""
        methods[f"{classifier} on {SCALINGS[entry.final.scale]} values"].append(name)
    return "; ".join(f"{text} ({', '.join(names)})" if len(methods) > 1 else text for text, names in methods.items())


def _format_estimation(results: JobResults) -> str:
    study, counts = results.job.study, [len(method.held_out) for method in results.methods]
    design = {
        "kfold": f"repeated stratified {study.folds}-fold cross-validation",
        "holdout": f"repeated stratified holdout of {study.test_share:.0%} of the samples",
        "batch": "leave-one-batch-out cross-validation",
    }[study.split]
    runs = " to ".join(map(str, sorted({min(counts), max(counts)})))
    return (
        f"Performance was estimated on {runs} splits of {design}, with all scaling and selection repeated on the "
        "training samples of each split. Scores are those of the pooled held-out predictions. Intervals rest on the "
        "effective number of independent samples, and are widened for the reuse of samples in training."
    )


def _iter_sentences(results: JobResults) -> Iterator[str]:
    job, summaries = results.job, [data.summary for data in results.datasets]
    sizes = "; ".join("{}: {:,} samples, {:,} features".format(data.name, *data.shape) for data in summaries)
    methods = "; ".join(f"{name} ({entry.summary})" for name, entry in job.methods.items())
    version = results.manifest.versions["hpcfs"]
    yield f"Features were selected with hpcfs {version} (seed {job.settings.seed}; {sizes}) by {methods}."
    if description := TRANSFORMS[job.study.transform].description:
        yield description
    if any(data.faint_count for data in summaries):
        yield f"Training samples were filtered as by edgeR's filterByExpr, with min.count {job.study.min_count:g}."
    if any(data.has_genotypes for data in summaries):
        job = job.adapt_to_data(has_genotypes=True)
    if job.settings.components:
        yield f"Selection was adjusted for up to {job.settings.components} principal components of the training data."
    if any(data.missing_values for data in summaries):
        yield f"Missing values were imputed by {IMPUTATIONS[job.settings.impute]}."
    if any(data.aligned for data in summaries):
        yield "Batches were aligned in those splits whose training samples showed that they differ."
    if names := list(dict.fromkeys(covariate.name for data in summaries for covariate in data.covariates)):
        yield f"Selection and models allowed for the covariates {', '.join(names)}."
        yield "A panel was judged by what it added to a model of the covariates alone, with a paired interval."
    if job.settings.fdr:
        yield f"Only features at a false discovery rate of {job.settings.fdr:g} in training could be chosen."
    runs = (run for method in results.methods for run in (method.final, *method.held_out.values()) if run)
    if any(run.selection.has_interactions for run in runs):
        yield (
            "Where nearest neighbours did clearly better within the training samples, ReliefF selected the panel, and "
            "its model was a logistic one on radial basis functions around cluster means."
        )
    if job.study.sensitivity:
        yield f"The threshold was set within the training samples, for a sensitivity of {job.study.sensitivity:.0%}."
    weighting = ", with classes weighted equally" if job.settings.class_weight == "balanced" else ""
    for model in dict.fromkeys(data.target.model_name for data in summaries):
        evaluator = f"a calibrated, penalised {model} model" if model else _format_classifiers(job) + weighting
        yield f"Each panel was evaluated by {evaluator}."
    if any(method.held_out for method in results.methods):
        yield _format_estimation(results)
    if any(method.stability is not None for method in results.methods):
        yield "Stability is the index of Nogueira et al. (2018)."
    if any(0 < (data.group_count or 0) < data.shape[0] for data in summaries):
        yield "Samples of one group were kept in the same fold."
    if any(data.contrasts for data in results.datasets):
        yield "Methods were compared on the same splits by the corrected resampled t-test (Nadeau and Bengio, 2003)."
        yield "Its p-values have Holm's correction."
    if any(method.permutation_test for method in results.methods):
        permuted = "the outcome together with the covariates" if names else "the outcome"
        yield f"The whole procedure was repeated on {job.study.permutations} permutations of {permuted}."
    yield "The reported panel was selected on all training samples."
    if any(data.test_sample_names is not None for data in summaries):
        yield "It was then scored once on a separate test set."
    if any(shift.aligned for method in results.methods if method.final for shift in method.final.shifts):
        yield "That set was first ranked within itself, without its outcomes."


def format_methods_paragraph(results: JobResults) -> str:
    return " ".join(_iter_sentences(results))
