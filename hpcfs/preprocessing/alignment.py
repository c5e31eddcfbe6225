"""Aligns new samples to the scale of the training data, without using their outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError
from hpcfs.matrix import blocks
from hpcfs.preprocessing import batches
from hpcfs.preprocessing.imputation import MedianImputer
from hpcfs.preprocessing.outliers import OutlierTest
from hpcfs.preprocessing.ranking import convert_to_normal_scores
from hpcfs.preprocessing.reference import Reference

Align = Literal["auto", "cohort", "none"]
MIN_COHORT_SIZE = 10
"""The minimum sample count for alignment. With fewer, ranks within the cohort are mostly noise."""
MIX_ROUNDS, MIX_PRIOR = 10, 6.0
"""The iteration count for estimating a cohort's class proportions, and the per-class regularizing pseudocount."""
MAX_MIX_ROUNDS = 100
MAX_REFERENCE_ROWS, MIN_CELL_ROWS = 4000, 200
"""The rows that give the quantiles, each to within 0.008, and the fewest that a class of a batch is reduced to."""
LikelihoodFunction = Callable[[np.ndarray, np.ndarray], np.ndarray | None]
"""Maps row indices and their aligned values to rows x classes likelihoods; to None if the target has no classes."""


class SmallCohortError(InputError):
    pass


class Shift(NamedTuple):
    """The comparison of one new cohort with the training data. The arrays have an entry for each marker."""

    batch: str
    samples: int
    shifted: bool
    aligned: bool
    training_medians: np.ndarray
    new_medians: np.ndarray
    deviations: np.ndarray
    """The difference of the medians, in standard deviations of the training values."""


def _sample_rows(samples: SampleSet) -> np.ndarray:
    """Return about MAX_REFERENCE_ROWS evenly spaced rows, with more of each small class of a batch."""
    sampled, class_codes = [], samples.target.class_codes
    for rows in batches.get_batch_rows(samples.batches, len(samples)).values():
        for cell in (rows[class_codes[rows] == code] for code in np.unique(class_codes[rows])):
            step = min(len(samples) / MAX_REFERENCE_ROWS, max(1, len(cell) / MIN_CELL_ROWS))
            sampled.append(cell[np.arange(0, len(cell) - 0.5, step).astype(int)])
    return np.sort(np.concatenate(sampled))


@dataclass(frozen=True)
class Alignment:
    references: list[Reference]
    """One for each training batch, the largest first."""
    undetected: np.ndarray
    """The markers for which a missing value means below the detection limit."""
    gives_scores: bool
    """If False, the output is in the training data's units, and an unshifted cohort is unchanged."""
    mix_rounds: int = MIX_ROUNDS
    mix_prior: float = MIX_PRIOR
    gives_normal_scores: bool = False
    """If True, the scores are normal quantiles instead of uniform ranks."""
    site: Reference | None = None
    """The quantiles of the lab that the model is calibrated to. They then map every sample."""

    @classmethod
    def fit(cls, samples: SampleSet, columns: np.ndarray, undetected: np.ndarray, gives_scores: bool) -> Alignment:
        samples = samples if len(samples) <= MAX_REFERENCE_ROWS else samples.take(_sample_rows(samples))
        block, class_codes = blocks.to_dense(samples.get_columns(columns)), samples.target.class_codes
        batch_rows, shrinkage = batches.get_batch_rows(samples.batches, len(block)), samples.get_shrinkage(columns)
        scores = batches.compute_aligned_scores(block, class_codes, list(batch_rows.values()), undetected, shrinkage)
        references = [
            Reference.fit(name, block[rows], scores[rows], class_codes[rows], undetected)
            for name, rows in batch_rows.items()
        ]
        return cls(sorted(references, key=lambda reference: -reference.samples), undetected, gives_scores)

    def with_outlier_tests(self, samples: SampleSet, columns: np.ndarray) -> Alignment:
        """Return a copy whose references each have an `OutlierTest`, for use on other cohorts."""
        block, references = blocks.to_dense(samples.get_columns(columns)), []
        for reference in self.references:
            rows = slice(None) if samples.batches is None else samples.batches == reference.batch
            test = OutlierTest.fit(block[rows], samples.target.class_codes[rows])
            references.append(replace(reference, outlier_test=test))
        return replace(self, references=references)

    def validate(self, marker_count: int) -> None:
        if not self.references or self.undetected.shape != (marker_count,) or self.undetected.dtype != bool:
            raise ValueError("its alignment does not fit its features")
        if not (0 <= self.mix_rounds <= MAX_MIX_ROUNDS and self.mix_prior > 0):
            raise ValueError("its mix_rounds or mix_prior is out of range")
        if self.gives_normal_scores and not self.gives_scores:
            raise ValueError("its alignment gives normal scores but no scores")
        for reference in (*self.references, *filter(None, [self.site])):
            reference.validate(marker_count)

    def _get_reference(self, batch: str) -> Reference:
        by_batch = {reference.batch: reference for reference in self.references}
        return by_batch.get(batch) or by_batch.get(batches.POOLED_BATCH) or self.references[0]

    def get_output_reference(self, reference: Reference) -> Reference:
        """Return `reference` with the scores that the model reads."""
        return reference.to_normal_scores() if self.gives_normal_scores else reference

    def _convert_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return uniform `scores` as the model reads them."""
        if self.gives_normal_scores:
            return convert_to_normal_scores(scores)
        return scores if self.gives_scores else self.references[0].convert_to_values(scores)

    def find_outliers(self, block: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that match no training batch; in a large cohort, only gross outliers."""
        if self.site:
            return self.site.find_gross_outliers(block)
        find = Reference.find_outliers if len(block) < MIN_COHORT_SIZE else Reference.find_gross_outliers
        return np.all([find(reference, block) for reference in self.references], axis=0)

    def transform_known_batches(self, block: np.ndarray, names: np.ndarray | None) -> np.ndarray:
        """Transform each row by its batch's reference; for an unknown batch, by the pooled or largest one."""
        if self.site:
            return self._convert_scores(self.site.convert_to_scores(block))
        if not self.gives_scores:
            return block
        scores = np.empty(block.shape)
        for name, rows in batches.get_batch_rows(names, len(block)).items():
            scores[rows] = self.get_output_reference(self._get_reference(name)).convert_to_scores(block[rows])
        return scores

    def transform_cohorts(
        self,
        block: np.ndarray,
        names: np.ndarray | None,
        groups: np.ndarray | None,
        align: Align,
        predict_likelihoods: LikelihoodFunction,
    ) -> tuple[np.ndarray, list[Shift]]:
        """Return `block` on the training scale, and a `Shift` for each batch in `names`.

        A small batch that fails only the outlier test is marked as shifted but not aligned; the caller may reject it.
        """
        result, shifts = np.empty(block.shape), []
        for name, rows in batches.get_batch_rows(names, len(block)).items():
            cohort = block[rows]
            unit_count = len(rows) if groups is None else len(np.unique(groups[rows]))
            shift_scores = {ref.batch: ref.compute_shift_score(cohort, unit_count) for ref in self.references}
            is_clearly_shifted = min(shift_scores.values()) > 1
            for ref in self.references:  # over 1 if most samples are outliers
                shift_scores[ref.batch] = max(shift_scores[ref.batch], 2 * float(ref.find_outliers(cohort).mean()))
            is_known_batch = name in shift_scores and (align == "none" or shift_scores[name] <= 1)
            reference = self._get_reference(name if is_known_batch else min(shift_scores, key=shift_scores.__getitem__))
            shifted = bool(shift_scores[reference.batch] > 1)
            must_align = is_clearly_shifted or (shifted and len(rows) >= MIN_COHORT_SIZE)
            aligned = align == "cohort" or (must_align and align == "auto")
            if aligned:
                check_cohort_size(name, len(rows), shifted)
                result[rows] = self._rank_cohort(cohort, rows, predict_likelihoods)
            else:
                result[rows] = (
                    self.get_output_reference(reference).convert_to_scores(cohort) if self.gives_scores else cohort
                )
            medians = np.where(np.isnan(cohort).all(axis=0), reference.medians, MedianImputer.fit(cohort).fill)
            deviations = (medians - reference.medians) / reference.robust_deviations
            shifts.append(Shift(name, len(rows), shifted, aligned, reference.medians, medians, deviations))
        return result, shifts

    def _rank_cohort(self, cohort: np.ndarray, rows: np.ndarray, predict_likelihoods: LikelihoodFunction) -> np.ndarray:
        """Rank `cohort` within itself, with weights that balance its predicted classes."""
        filled = batches.impute_within_batch(cohort, self.undetected)

        def rank_with_weights(weights: np.ndarray) -> np.ndarray:
            return self._convert_scores(batches.rank_within_batch(filled, weights, np.isnan(cohort) & self.undetected))

        def predict_with_weights(weights: np.ndarray) -> np.ndarray | None:
            return predict_likelihoods(rows, rank_with_weights(weights))

        return rank_with_weights(
            estimate_balancing_weights(len(cohort), predict_with_weights, self.mix_rounds, self.mix_prior)
        )


def estimate_balancing_weights(
    count: int,
    predict_likelihoods: Callable[[np.ndarray], np.ndarray | None],
    rounds: int = MIX_ROUNDS,
    prior: float = MIX_PRIOR,
) -> np.ndarray:
    """Return weights that balance the predicted classes of `count` samples, whose alignment depends on the weights."""
    weights, sizes = np.ones(count), np.ones(1)
    for _ in range(rounds):
        if (likelihoods := predict_likelihoods(weights)) is None:
            break
        memberships = likelihoods * sizes
        memberships /= memberships.sum(axis=1, keepdims=True)
        sizes = memberships.sum(axis=0) + prior
        weights = memberships @ (1 / sizes)
    return weights


def check_cohort_size(batch: str, sample_count: int, shifted: bool) -> None:
    """Raise SmallCohortError if `sample_count` is below MIN_COHORT_SIZE."""
    if sample_count >= MIN_COHORT_SIZE:
        return
    subject = "the new sample" if sample_count == 1 else f"the {sample_count} new samples"
    if batch:
        subject += f" of batch {batch!r}"
    cause = f"cannot align {subject}"
    if shifted:
        cause = f"the values of {subject} are on another scale than the training data"
    raise SmallCohortError(
        f"{cause}: aligning takes at least {MIN_COHORT_SIZE} samples. Add others that were measured in the same "
        "way (they need no labels), run `hpcfs calibrate` once for this lab, or check --values and --transform."
        " If the scale is the same, add --align none"
    )


def reject_unaligned_cohorts(shifts: list[Shift]) -> None:
    for shift in shifts:
        if shift.shifted and not shift.aligned:
            check_cohort_size(shift.batch, shift.samples, shifted=True)
