"""Generated gene-expression data whose informative genes are known."""

import numpy as np

from hpcfs.data.dataset import Dataset, FeatureTable, Provenance, SampleTable, generate_names

DEMO_SOURCE = "builtin:demo"
PLANTED_GENE_COUNT = 6


def generate_planted_dataset(
    samples: int = 120,
    genes: int = 2000,
    informative: int = PLANTED_GENE_COUNT,
    copies: int = 1,
    classes: int = 2,
    effect: float = 1.3,
    seed: int = 0,
) -> Dataset:
    """Return log-scale expression values, with the genes in random order and named for their role.

    `signal_3` is shifted by `effect` standard deviations in one class, `copy_3_1` is a noisy copy of
    it, and `noise_*` genes share a few latent factors that are independent of the class.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(samples) % classes)
    signal = rng.normal(size=(samples, informative)) + effect * (y[:, None] == np.arange(informative) % classes)
    redundant = np.repeat(signal, copies, axis=1) + 0.3 * rng.normal(size=(samples, informative * copies))
    noise_count = genes - informative * (1 + copies)
    noise = rng.normal(size=(samples, noise_count))
    noise += 0.25 * rng.normal(size=(samples, 4)) @ rng.normal(size=(4, noise_count))
    names = [f"signal_{gene + 1}" for gene in range(informative)]
    names += [f"copy_{gene + 1}_{copy + 1}" for gene in range(informative) for copy in range(copies)]
    names += [f"noise_{gene + 1}" for gene in range(noise_count)]
    order = rng.permutation(genes)
    X = np.hstack([signal, redundant, noise]) * rng.uniform(0.4, 1.2, genes) + rng.uniform(6, 12, genes)
    labels = np.array(["healthy", "tumour"]) if classes == 2 else generate_names("class_", np.arange(classes))
    sample_table = SampleTable(generate_names("sample_", np.arange(samples)), labels[y])
    notes = [f"synthetic data, with {informative} planted genes and noisy copies of them"]
    return Dataset(X[:, order], sample_table, FeatureTable(np.array(names)[order]), Provenance("demo", notes=notes))


def format_recovery(panel: list[str]) -> str:
    """Return a sentence that lists the planted genes that `panel` recovers."""
    recovered = sorted({f"signal_{name.split('_')[1]}" for name in panel if not name.startswith("noise_")})
    noise = sum(name.startswith("noise_") for name in panel)
    summary = f"In this synthetic data it found {len(recovered)} of the {PLANTED_GENE_COUNT} planted genes"
    return f"{summary}, themselves or by a copy ({', '.join(recovered)}), and took {noise} noise genes."
