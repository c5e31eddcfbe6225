"""Prints the CPU seconds, best test R² and size of adelie's lasso path: python adelie_path.py PREFIX DIRECTORY

It needs a Python for which adelie has a build. The conversion to adelie's format in DIRECTORY is not timed.
"""

import sys
import time

import adelie
import numpy as np

MISSING = -9


def read_fileset(prefix):
    y = np.loadtxt(f"{prefix}.fam", usecols=5)
    packed = np.fromfile(f"{prefix}.bed", np.uint8, offset=3).reshape(-1, (len(y) + 3) // 4)
    codes = np.stack([packed >> shift & 3 for shift in (0, 2, 4, 6)], axis=2).reshape(len(packed), -1)
    return np.asfortranarray(np.array([2, MISSING, 1, 0], np.int8)[codes[:, : len(y)]].T), y


prefix, directory = sys.argv[1:]
(X, y), (X_test, y_test) = read_fileset(prefix), read_fileset(f"{prefix}-test")
file = adelie.io.snp_unphased(f"{directory}/train.snpdat")
file.write(X, impute_method="mean")
start = time.process_time()
options = {"min_ratio": 0.06, "lmda_path_size": 50, "early_exit": False, "progress_bar": False}
path = adelie.grpnet(adelie.matrix.snp_unphased(file), adelie.glm.gaussian(y), **options)
seconds, fits = time.process_time() - start, []
for row, intercept in zip(path.betas, path.intercepts):
    values = np.where(X_test[:, row.indices] == MISSING, file.impute[row.indices], X_test[:, row.indices])
    fits.append((1 - np.var(y_test - intercept - values @ row.data) / np.var(y_test), row.nnz))
print(seconds, *max(fits))
