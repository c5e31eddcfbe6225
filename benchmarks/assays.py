"""Times a loaded ratio model, and simulates the coverage of the smallest panel's interval: python assays.py [TRIALS]"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import measure_seconds, np, print_table

import hpcfs

GENES = [f"g{index}" for index in range(100)]


def simulate_cohort(count, rng):
    y, logs = np.arange(count) % 2, np.linspace(3, 13, len(GENES)) + rng.normal(size=(count, len(GENES)))
    logs[:, ::10] += y[:, None] * np.linspace(0.9, 0.3, 10) * (-1) ** np.arange(10)
    return pd.DataFrame(logs, columns=GENES), y


def time_predictions(directory):
    rng = np.random.default_rng(0)
    hpcfs.run(*simulate_cohort(60, rng), method="ratio", runs=0, report=False, out=directory)
    model = hpcfs.load_model(directory)
    frame = simulate_cohort(10**6, rng)[0][model.features]
    rows = [
        [count, 1000 * measure_seconds(model.predict, frame[:count], repeats=3)] for count in (1, 10**4, 10**5, 10**6)
    ]
    print_table(rows, "samples", "milliseconds")


def measure_coverage(directory, trial_count):
    """The truth is the difference of the two exported models' accuracies on 4,000 new samples."""
    results, (test, y) = [], simulate_cohort(4000, np.random.default_rng(10**6))
    for seed in range(trial_count):
        cohort, out = simulate_cohort(100, np.random.default_rng(seed)), directory / str(seed)
        job = hpcfs.run(*cohort, method="ratio", report=False, threads=1, out=out)
        smallest = job.summary["datasets"][0]["methods"][0]["smallest_panel"]
        models = (hpcfs.export(out, smallest[name]) for name in ("best_n_features", "n_features"))
        best, small = (
            (model.predict(test, align="none")["predicted_class"].astype(int) == y).mean() for model in models
        )
        if smallest["n_features"] != smallest["best_n_features"]:
            results.append(
                [smallest["interval_low"] <= best - small <= smallest["interval_high"], smallest["cost"], best - small]
            )
    print_table(
        [[len(results), *100 * np.mean(results, axis=0)]],
        "trials with a smaller size",
        "covers",
        "mean cost",
        "mean true cost",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        time_predictions(Path(temporary, "speed"))
        measure_coverage(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 200)
