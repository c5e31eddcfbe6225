"""Compares the transforms and the filter of counts with edgeR and DESeq2: python counts.py FILE.npz ..."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import np, print_table

from hpcfs.preprocessing import counts
from hpcfs.preprocessing.transforms import Transform


def compare_file(path, directory):
    data = np.load(path)
    X, class_codes = data["X"].astype(float), np.unique(data["y"], return_inverse=True)[1]
    reference, sizes = counts.compute_tmm_reference(X), X.sum(axis=1)
    for name, array in {"counts": X, "groups": class_codes, "reference": reference}.items():
        np.savetxt(directory / f"{name}.txt", array, "%.12g")
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), directory], check=True, capture_output=True)
    factors = counts.compute_tmm_sizes(X, reference) / sizes
    own, pooled = (np.log2(factors / np.loadtxt(directory / f"{name}.txt")) for name in ("tmm", "tmm-pooled"))
    is_faint = counts.find_faint_features(X, sizes, class_codes, 10)
    differences = np.abs(Transform.fit("vst", X).apply(X) - np.loadtxt(directory / "vst.txt"))
    return [
        path.stem,
        np.ptp(pooled),
        own.std(),
        (is_faint == np.loadtxt(directory / "filter.txt")).sum(),
        differences.max(),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = [compare_file(Path(name), Path(temporary)) for name in sys.argv[1:]]
    print_table(
        rows,
        "data",
        "TMM, same reference (log2 range)",
        "TMM, edgeR's reference (log2 SD)",
        "filter differs",
        "VST (largest difference)",
    )
