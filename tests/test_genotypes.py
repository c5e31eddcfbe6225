"""Whole jobs on PLINK filesets: population structure, loci, shared passes and damaged files."""

import numpy as np
import pytest
from bed_reader import open_bed, to_bed
from genotypes import BLOCK_SIZE, SMALL_LARGE_LIMIT, get_blocks, save_fileset, simulate_genotypes
from running import read_csv_rows, read_results, run_hpcfs, start_hpcfs, wait_for, wait_for_exit

import hpcfs

CAUSAL_BLOCKS = np.arange(5, 300, 30)
AS_LARGE = {"program": ("-c", SMALL_LARGE_LIMIT)}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    X, populations = simulate_genotypes(2400, 3000, divergence=0.4)
    y = 0.35 * X[:, CAUSAL_BLOCKS * BLOCK_SIZE].sum(axis=1) + populations + np.random.default_rng(0).normal(size=len(X))
    return save_fileset(tmp_path_factory.mktemp("genotypes") / "g.bed", X, y), X, y, populations


def test_components_remove_discoveries_that_are_due_to_ancestry(cohort, tmp_path):
    adjusted = hpcfs.run(cohort[0], runs=0, report=False, out=tmp_path / "adjusted")
    blocks = get_blocks(adjusted.discoveries["feature"])
    assert set(CAUSAL_BLOCKS) <= set(blocks) and np.isin(blocks, CAUSAL_BLOCKS).mean() > 0.8
    assert (get_blocks(adjusted.discoveries["locus"]) == blocks).all()
    assert adjusted.discoveries["locus"][np.isin(blocks, CAUSAL_BLOCKS)].nunique() == len(CAUSAL_BLOCKS)
    assert set(get_blocks(adjusted.selected["feature"][:10])) == set(CAUSAL_BLOCKS)
    plain = hpcfs.run(cohort[0], runs=0, report=False, components=0, out=tmp_path / "plain")
    assert np.isin(get_blocks(plain.discoveries["feature"]), CAUSAL_BLOCKS).mean() < 0.2


def test_an_outcome_that_is_ancestry_is_pointed_out(cohort, tmp_path):
    path = save_fileset(tmp_path / "g.bed", cohort[1][:400], 1 + cohort[3][:400])
    assert "give --components 0" in " ".join(
        run_hpcfs("run", path, "--runs", 0, "--no-report", "--out", tmp_path / "out").split()
    )


def test_shared_passes_give_one_result_on_any_ranks_across_a_stop_and_beside_other_methods(cohort, tmp_path):
    flags = ["run", cohort[0], "--runs", 2, "--no-report", "--method"]
    run_hpcfs(*flags, "consensus,elastic-net", "--threads", 1, "--out", tmp_path / "one", **AS_LARGE)
    job = start_hpcfs(
        *flags, "consensus,elastic-net", "--checkpoint-every", 0, "--out", tmp_path / "many", ranks=3, **AS_LARGE
    )
    wait_for(lambda: any(tmp_path.glob("many/checkpoints/*/run-0002/filter.components.h5")), job)
    job.terminate()
    job.communicate()
    assert not any(tmp_path.glob("many/checkpoints/*/*/consensus.h5"))
    run_hpcfs("resume", tmp_path / "many", ranks=2, **AS_LARGE)
    assert read_results(tmp_path / "many") == read_results(tmp_path / "one")
    run_hpcfs(*flags, "consensus,lasso", "--out", tmp_path / "loaded", **AS_LARGE)  # the lasso needs it unpacked
    for table in ("selected.csv", "predictions.csv"):
        tables = (read_csv_rows(tmp_path / name / table) for name in ("one", "loaded"))
        packed, loaded = ([row for row in rows if row["method"] == "consensus"] for rows in tables)
        assert packed == loaded


def test_a_test_set_that_counts_other_alleles_gives_the_same_predictions(cohort, tmp_path):
    _, X, y, _ = cohort
    train, is_flipped = save_fileset(tmp_path / "g.bed", X[:500], y[:500]), np.arange(X.shape[1]) % 8 == 2
    alleles = {"allele_1": np.where(is_flipped, "G", "A"), "allele_2": np.where(is_flipped, "A", "G")}
    same = save_fileset(tmp_path / "same.bed", X[500:600], y[500:600])
    flipped = save_fileset(tmp_path / "flipped.bed", np.where(is_flipped, 2 - X, X)[500:600], y[500:600], **alleles)
    runs = [
        hpcfs.run(train, test=str(path), runs=0, report=False, out=tmp_path / path.stem) for path in (same, flipped)
    ]
    assert runs[0].predictions.equals(runs[1].predictions)


@pytest.mark.parametrize("major", ["SNP", "individual"])
def test_both_layouts_are_read_as_by_bed_reader(tmp_path, major):
    X = np.random.default_rng(0).choice([0, 1, 2, np.nan], (13, 70))
    to_bed(tmp_path / "g.bed", X, {"pheno": 1 + np.arange(13) % 2})
    if major == "individual":
        to_bed(tmp_path / "transposed.bed", X.T)
        (tmp_path / "g.bed").write_bytes(b"\x6c\x1b\x00" + (tmp_path / "transposed.bed").read_bytes()[3:])
    np.testing.assert_array_equal(hpcfs.load(tmp_path / "g.bed").X, open_bed(tmp_path / "g.bed").read())


def test_a_truncated_file_is_refused(tmp_path):
    path = save_fileset(tmp_path / "g.bed", simulate_genotypes(40, 50)[0], np.arange(40) / 7)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(hpcfs.InputError, match=r"truncated.*take 503 bytes, and it has 493"):
        hpcfs.load(path)


def test_a_file_that_changes_during_the_passes_ends_the_job_with_one_message(cohort, tmp_path):
    path = save_fileset(tmp_path / "g.bed", *cohort[1:3])
    job = start_hpcfs("run", path, "--no-report", "--out", tmp_path / "out", ranks=2, **AS_LARGE)
    wait_for(lambda: any(tmp_path.glob("out/checkpoints/*/dataset.h5")), job)
    path.write_bytes(path.read_bytes()[:1000])
    printed = wait_for_exit(job, 1)
    assert printed.count("has changed while the job was reading") == 1 and "Traceback" not in printed


def test_a_dry_run_times_the_shared_passes(cohort, tmp_path):
    printed = run_hpcfs(
        "run", cohort[0], "--method", "consensus,elastic-net", "--dry-run", "--out", tmp_path / "out", **AS_LARGE
    )
    assert "22 runs to do" in printed and "stays in its file" in printed
