"""Whole jobs on simulated cohorts whose batches, covariates and groups are confounded with the outcome.

    python confounding.py [TRIALS] [OUTCOME ...]

Each design is run on pure noise, and with six planted markers. With covariates the score is the gain over them.
"""

import logging
import sys
import tempfile
from itertools import product
from typing import NamedTuple

import pandas as pd
from common import np, print_table

import hpcfs

SAMPLES, FEATURES, MARKERS = 160, 300, 6
SCORES = {"classes": "balanced_accuracy", "continuous": "r2", "survival": "c_index"}
CASE_RATES = {"two": (0.15, 0.85), "four": (0.05, 0.3, 0.7, 0.95)}
"""For a quantity, a batch shifts the outcome by the same log odds."""


class Design(NamedTuple):
    outcome: str = "classes"
    batches: str = "two"
    batch_effect: float = 1.0
    """The standard deviation of a feature's shift between batches."""
    covariate: bool = False
    groups: bool = False
    missing: bool = False


def simulate_cohort(design, effect, seed):
    """Return a DataFrame, and the settings that name its columns."""
    rng, rates = np.random.default_rng(seed), np.array(CASE_RATES[design.batches])
    patient = np.arange(SAMPLES) // (2 if design.groups else 1)
    batch = patient % len(rates)

    def draw_by_patient(*shape):
        return rng.normal(size=(patient.max() + 1, *shape))[patient]

    if design.outcome == "classes":
        signal = 1.0 * (rng.random(patient.max() + 1)[patient] < rates[batch])
        columns = {"y": np.where(signal, "case", "control")}
    else:
        signal = 0.5 * draw_by_patient() + 0.25 * np.log(rates / (1 - rates))[batch]
        columns = {"y": signal}
    settings = {"label": "y", "batch": "batch"}
    if design.outcome == "survival":
        times = rng.exponential(size=patient.max() + 1)[patient] * np.exp(-2 * signal)
        columns = {"time": np.minimum(times, 3), "event": times < 3}
        settings = {"time": "time", "event": "event", "batch": "batch"}
    X = 0.6 * draw_by_patient(FEATURES) + 0.8 * rng.normal(size=(SAMPLES, FEATURES))
    X += 0.3 * draw_by_patient(3) @ rng.normal(size=(3, FEATURES))
    X[:, :MARKERS] += effect * signal[:, None]
    X += design.batch_effect * rng.normal(size=(len(rates), FEATURES))[batch]
    if design.missing:
        X[rng.random(X.shape) < 0.1 + 0.1 * (design.batch_effect > 0) * (batch[:, None] == 0)] = np.nan
    if design.covariate:
        columns["age"], settings["covariates"] = signal + draw_by_patient(), "age"
    if design.groups:
        columns["patient"], settings["group"] = patient, "patient"
    return pd.DataFrame(X).add_prefix("g").assign(batch=batch, **columns), settings


def run_trial(design, effect, seed, **settings):
    """Return the held-out score, whether a signal is claimed, and the number of markers in the panel."""
    frame, roles = simulate_cohort(design, effect, seed)
    with tempfile.TemporaryDirectory() as output_directory:
        settings = {"runs": 5, "subsamples": 16, "report": False, "threads": 1} | roles | settings
        method = hpcfs.run(frame, out=output_directory, **settings).summary["datasets"][0]["methods"][0]
    score = method["held_out"][SCORES[design.outcome]]["mean"]
    if design.covariate:
        score = method["covariates_alone"]["panel_adds"]
    marker_count = sum(int(name[1:]) < MARKERS for name in method["panel"]["features"])
    return 100 * score, 100 * method["held_out"]["signal_found"], marker_count


def list_designs(outcome):
    """Return a half fraction of the five factors, in which every pair of levels occurs."""
    factors = product(CASE_RATES, (0.0, 1.0), (False, True), (False, True))
    designs = [Design(outcome, *levels) for levels in factors]
    return [design._replace(missing=index.bit_count() % 2 == 1) for index, design in enumerate(designs)]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    trial_count = int(sys.argv[1]) if sys.argv[1:] else 20
    for outcome in sys.argv[2:] or SCORES:
        rows = []
        for index, design in enumerate(list_designs(outcome)):
            seeds = range(1000 * index, 1000 * index + trial_count)
            noise = np.mean([run_trial(design, 0, seed) for seed in seeds], axis=0)
            planted = np.mean([run_trial(design, 1.5, seed) for seed in seeds[: 1 + trial_count // 5]], axis=0)
            rows.append([*design[1:], *noise[:2], *planted])
        headers = ("Noise: score", "signal, %", "Planted: score", "signal, %", "markers found")
        print_table(rows, outcome, *Design._fields[2:], *headers)
