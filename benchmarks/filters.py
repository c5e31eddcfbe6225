"""The information filters beside praznik (needs Rscript with praznik), and ReliefF beside fast-select."""

import math
import subprocess
import sys
import tempfile
from pathlib import Path

from common import load_dataset, measure_seconds, np, print_table, sparse

import hpcfs

PEER = {"mifs": "JMI", "mrmr": "MRMR", "jmi": "JMI", "icap": "JMI", "cife": "JMI", "disr": "DISR"}
DOROTHEA_SLICE = 20


def run_praznik(codes, y, picks):
    """Return praznik's seconds per pick, and its picks, by criterion."""
    codes = codes.astype(np.uint8)
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([(codes.toarray() if sparse.issparse(codes) else codes).T, y.astype(np.uint8)]).tofile(file)
        file.flush()
        script = Path(__file__).with_name("praznik.R")
        command = ["Rscript", script, file.name, str(len(y)), str(picks), "JMI", "MRMR", "DISR"]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    results = {name: (float(time), [int(pick) for pick in rest]) for name, time, *rest in map(str.split, lines)}
    return {name: (time / len(order), order) for name, (time, order) in results.items()}


def discretize(X):
    if sparse.issparse(X):
        return X
    return (X[None] > np.quantile(X, [1 / 3, 2 / 3], axis=0)[:, None]).sum(axis=0).astype(np.uint8)


def benchmark_information():
    rows = []
    for name in ("leukemia", "arcene-200", "lung", "dorothea"):
        X, y = load_dataset(name)
        codes, picks = discretize(X), math.ceil(X.shape[1] * 0.05)
        peer = run_praznik(codes, y, DOROTHEA_SLICE if name == "dorothea" else picks)
        for criterion, peer_criterion in PEER.items():
            hpcfs_time = measure_seconds(
                hpcfs.rank_features, codes, y, criterion, picks, repeats=2 if name == "dorothea" else 7
            )
            seconds_per_pick, order = peer[peer_criterion]
            same = ""
            if criterion == peer_criterion.lower():
                agree = hpcfs.rank_features(codes, y, criterion, len(order)) == order
                same = f"{np.append(agree, False).argmin()} of {len(order)}"
            ratio = round(seconds_per_pick * picks / hpcfs_time)
            timings = hpcfs_time / picks * 1e6, peer_criterion, seconds_per_pick * 1e6
            rows.append([name, criterion, *timings, ratio, same])
    print_table(rows, "data", "criterion", "µs a pick", "praznik's", "µs a pick", "ratio", "same picks before a tie")


def benchmark_relief():
    from fast_select import ReliefF

    rows = []
    for name in ("colon", "leukemia", "arcene-200", "lung", "dorothea"):
        X, y = load_dataset(name)
        peer, full = ReliefF(10, n_neighbors=10, discrete_limit=0, backend="cpu"), X
        if sparse.issparse(X):
            full = X.toarray()
        peer_time = measure_seconds(peer.fit, full, y, repeats=1 if name == "dorothea" else 15)
        hpcfs_time = measure_seconds(hpcfs.relieff, X, y, repeats=15)
        difference = np.abs(peer.feature_importances_ - hpcfs.relieff(X, y)).max()
        rows.append([name, hpcfs_time * 1e3, peer_time * 1e3, peer_time / hpcfs_time, difference])
    print_table(rows, "data", "ReliefF ms", "fast-select ms", "ratio", "largest difference")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["information", "relief"]:
        globals()[f"benchmark_{part}"]()
