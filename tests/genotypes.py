"""Simulated PLINK filesets with linkage, two populations and known causal variants."""

import numpy as np
from bed_reader import to_bed

BLOCK_SIZE = 10
SMALL_LARGE_LIMIT = """
import hpcfs.matrix.base as base, hpcfs.selection.passes as passes
base.MIN_LARGE_VALUES, passes.BLOCK_ELEMENTS, passes.BLOCKS_PER_STEP = 1, 1, 2
from hpcfs.cli.main import main
main()
"""
"""A program that treats a small matrix as a large one, in blocks of 512 columns."""


def simulate_genotypes(sample_count, variant_count, seed=0, divergence=0.0):
    """Return allele counts and each sample's population. A variant copies its block's first with probability 0.9."""
    rng, block_count = np.random.default_rng(seed), variant_count // BLOCK_SIZE
    populations = np.arange(sample_count) % 2
    frequencies = (
        rng.uniform(0.25, 0.5, block_count) + np.outer(populations - 0.5, rng.uniform(-1, 1, block_count)) * divergence
    )
    X = np.repeat(rng.binomial(2, frequencies).astype(np.float32), BLOCK_SIZE, axis=1)
    is_redrawn = rng.random(X.shape, np.float32) < 0.1
    is_redrawn[:, ::BLOCK_SIZE] = False
    X[is_redrawn] = rng.binomial(2, 0.4, is_redrawn.sum())
    return X, populations


def save_fileset(path, X, y, missing_rate=0.01, **properties):
    X = np.where(np.random.default_rng(1).random(X.shape, np.float32) < missing_rate, np.nan, X)
    names = {"sid": [f"rs{index}" for index in range(X.shape[1])], "iid": [f"s{index}" for index in range(len(X))]}
    alleles = {"allele_1": ["A"] * X.shape[1], "allele_2": ["G"] * X.shape[1]}
    to_bed(path, X, names | alleles | {"pheno": [f"{value:.5f}" for value in y]} | properties)
    return path


def get_blocks(names):
    return np.array([int(name[2:-2]) // BLOCK_SIZE for name in names])
