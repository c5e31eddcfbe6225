"""A final model's table of coefficients, and the shifts of new cohorts from its training data."""

from collections.abc import Iterator

from hpcfs.models.artifact import ModelArtifact
from hpcfs.models.linear import LinearPredictor
from hpcfs.models.links import get_link
from hpcfs.preprocessing.alignment import MIN_COHORT_SIZE, Shift
from hpcfs.preprocessing.reference import KNOTS
from hpcfs.report.csv_text import Row, Rows


def _iter_terms(artifact: ModelArtifact, linear: LinearPredictor) -> Iterator[Row]:
    model, schema = artifact.model, artifact.schema
    column_names, signs = get_link(model.target).get_coefficient_names(), get_link(model.target).get_output_signs()

    def build_row(term: str, kind: str, values: object) -> Row:
        return {"term": term, "kind": kind} | dict(zip(column_names, (signs * values).tolist()))

    marker_count, scaling = len(schema.features), model.pipeline.covariate_scaling
    per_unit = linear.coefficients[:, marker_count:] / scaling.deviations
    intercepts = linear.intercepts - per_unit @ scaling.means
    if ratios := model.pipeline.log_ratios:  # the markers' terms are then their log2 values
        intercepts = intercepts - linear.coefficients[:, :marker_count] @ ratios.means
    yield build_row("(intercept)", "intercept", intercepts)
    yield from [build_row("(cut)", "cut", linear.cuts)] if linear.cuts.any() else []
    for index, name in enumerate(name for covariate in schema.covariates for name in covariate.column_names):
        yield build_row(name, "covariate", per_unit[:, index]) | {"if_missing": float(scaling.means[index])}
    alignment, steps = model.pipeline.alignment, model.pipeline.steps
    references = (
        [*map(alignment.get_output_reference, [alignment.site] if alignment.site else alignment.references)]
        if alignment and alignment.gives_scores
        else []
    )
    for index, feature in enumerate(schema.features):
        marker = build_row(feature, "marker", linear.coefficients[:, index])
        for reference in references:
            knots = {f"value_{knot:.0%}": value for knot, value in zip(KNOTS, reference.values[index].tolist())}
            knots |= {f"score_{knot:.0%}": score for knot, score in zip(KNOTS, reference.scores[index].tolist())}
            batch = {"batch": reference.batch} if reference.batch else {}
            yield marker | batch | {"if_missing": float(reference.fill[index])} | knots
        if not references:
            yield marker | dict(item for step in steps for item in step.get_column_parameters(index).items())
    for time, hazard in linear.time_course.tolist():
        yield {"term": f"{time:.12g}", "kind": "baseline hazard", "coefficient": hazard}


def tabulate_model(artifact: ModelArtifact) -> Rows:
    """Return the rows of model.csv. For a model without coefficients, they only name the markers."""
    if predictor := artifact.model.additive_predictor:
        return Rows.from_rows(_iter_terms(artifact, predictor))
    return Rows.from_rows({"term": feature, "kind": "marker"} for feature in artifact.schema.features)


def format_formulas(artifact: ModelArtifact, is_brief: bool = False) -> list[str]:
    """Return a ratio model's formula for each output, or nothing. A brief one has fewer digits, and no log2()."""
    model, formulas = artifact.model, []
    if not (model.pipeline.log_ratios and model.additive_predictor):
        return []
    rows, link = list(_iter_terms(artifact, model.additive_predictor)), get_link(model.target)
    digits = 2 if is_brief else 4
    for name, title in zip(link.get_coefficient_names(), link.get_output_titles()):
        terms = [
            (row, f"log2({row['term']})" if row["kind"] == "marker" and not is_brief else row["term"])
            for row in rows[1:]
        ]
        text = "".join(
            f" {row[name]:+.{digits}g} {term}" for row, term in terms if row["kind"] in ("marker", "covariate")
        )
        formulas.append(f"{title} = {rows[0][name]:.{digits}g}{text.replace(' +', ' + ').replace(' -', ' - ')}")
    return formulas


def format_held_out_score(artifact: ModelArtifact) -> str:
    if (held_out := artifact.held_out) is None:
        return "The job has no held-out score for this size."
    interval = " (95% interval {:.1%} to {:.1%})".format(*held_out.interval) if held_out.interval else ""
    caveat = "If that score chose the size, it is a little too high."
    return f"Held-out {held_out.metric.replace('_', ' ')} of this size: {held_out.score:.1%}{interval}. {caveat}"


def format_calibration(artifact: ModelArtifact) -> str:
    calibration = artifact.calibration
    assert calibration is not None
    labels = "with their classes" if calibration.used_labels else "whose outcomes are taken to be mixed"
    labels += "" if calibration.accuracy is None else f" (balanced accuracy {calibration.accuracy:.0%})"
    text = f"It is calibrated on {calibration.samples:,} bridging samples, {labels}. "
    text += f"They leave each score uncertain by {calibration.score_error:.2g} (one standard error)"
    if calibration.used_labels and calibration.accuracy is None:
        return f"{text}. They are of one class, so the size of the other's difference in this lab is unchecked."
    if calibration.changed_fraction is None:
        return f"{text}."
    return f"{text}: another such set would change about {calibration.changed_fraction:.0%} of the predicted classes."


def tabulate_shifts(shifts: list[Shift], features: list[str]) -> Iterator[Row]:
    for shift in shifts:
        columns = shift.training_medians.tolist(), shift.new_medians.tolist(), shift.deviations.tolist()
        for feature, training_median, new_median, deviation in zip(features, *columns):
            medians = {"training_median": training_median, "new_median": new_median}
            yield {"batch": shift.batch, "feature": feature, **medians, "shift": deviation, "aligned": shift.aligned}


def format_shift(shift: Shift) -> str:
    subject = f"{shift.samples:,} new samples" if shift.samples > 1 else "new sample"
    if shift.batch:
        subject += f" of batch {shift.batch}"
    verb = "are" if shift.samples > 1 else "is"
    if not (shift.shifted or shift.aligned):
        result = f"No shift from the training data was detected in the {subject}, which {verb} left as measured"
        if shift.samples < MIN_COHORT_SIZE:
            result += f". Fewer than {MIN_COHORT_SIZE} samples cannot establish that the scale is the same"
        return result
    size = sorted(abs(shift.deviations))[len(shift.deviations) // 2]
    state = "not seen to shift"
    if shift.shifted:
        state = f"on another scale (the typical marker is {size:.2g} deviations off)"
    action = "NOT aligned, so the predictions may be wrong"
    if shift.aligned:
        action = "aligned by ranking each marker among them, which assumes a mix of outcomes"
    return f"The {subject} {verb} {state}, and {verb} {action}"
