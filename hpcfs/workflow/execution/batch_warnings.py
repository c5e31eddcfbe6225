"""Warnings about batches that are confounded with the outcome."""

import numpy as np

from hpcfs.data.checks import compute_cramers_v
from hpcfs.workflow.execution.job_data import JobData
from hpcfs.workflow.job import Job

MIN_CONFOUNDING = 0.1
"""The minimum Cramér's V that triggers a warning: Cohen's threshold for a small effect."""


def collect_batch_warnings(job: Job, data: JobData) -> list[str]:
    if (batches := data.batch_codes) is None or not batches.max():
        return []
    class_codes, is_aligned = data.samples.target.class_codes, job.study.align != "none"
    if all(not np.ptp(class_codes[batches == batch]) for batch in range(batches.max() + 1)):
        result = "aligning removes both, and no signal can be found" if is_aligned else "any score may be the batch's"
        cause = "Batch and outcome are totally confounded: no batch has two kinds of sample."
        return [f"{cause} Nothing can tell a marker from a batch artefact, so {result}."]
    if (strength := compute_cramers_v(class_codes, batches)) < MIN_CONFOUNDING:
        return []
    result = "aligned wherever the training rows show that they differ"
    if not is_aligned:
        result = "not aligned, so a panel may find the batch"
    return [f"Batch and outcome are confounded to {strength:.2f} (Cramér's V, 0 to 1). The batches are {result}."]
