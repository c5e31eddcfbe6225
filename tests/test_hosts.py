"""One job on four hosts, over TCP. Run by `make test-hosts`."""

import sys

import numpy as np
import pytest
from hosts import network
from running import MPIRUN, read_csv_rows, read_results, run_hpcfs, save_dataset, wait_for, wait_for_exit

from hpcfs.matrix.genotypes import unpack_codes

pytestmark = pytest.mark.hosts
FLAGS = ["--method", "consensus,cso,sfla", "--runs", 2, "--evaluations", 4000, "--shuffles", 6, "--no-report"]


@pytest.fixture(scope="module")
def serial_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("alone")
    data = save_dataset(directory / "d.npz", samples=80, genes=8000)
    run_hpcfs("run", data, *FLAGS, "--out", directory / "out", ranks=1)
    return data, read_results(directory / "out")


def build_command(*arguments):
    return [sys.executable, "-m", "hpcfs", *arguments]


def test_four_hosts_match_one_rank(serial_result, tmp_path):
    with network(4, tmp_path) as hosts:
        output = wait_for_exit(
            hosts.start(MPIRUN, build_command("run", serial_result[0], *FLAGS, "--out", tmp_path / "out"))
        )
        assert (
            hosts.count_received_bytes("10.77.0.4") > serial_result[0].stat().st_size / 2
        )  # the data came over the network
    assert "4 MPI ranks on 4 nodes" in output and read_results(tmp_path / "out") == serial_result[1]


def test_job_resumes_on_remaining_hosts_after_host_failure(serial_result, tmp_path):
    out = tmp_path / "out"
    with network(4, tmp_path) as hosts:
        job = hosts.start(MPIRUN, build_command("run", serial_result[0], *FLAGS, "--checkpoint-every", 0, "--out", out))
        wait_for(lambda: any(out.glob("checkpoints/*/*/state.cso*")), job)
        hosts.kill_host("10.77.0.3", job)
        job.communicate(timeout=120)
        assert job.returncode and not (out / "summary.json").exists()
        output = wait_for_exit(hosts.start(MPIRUN, build_command("resume", out)))
    assert "Resuming" in output and "3 MPI ranks on 3 nodes" in output and read_results(out) == serial_result[1]


RECORD_READS = """
import atexit, os, platform, sys
from pathlib import Path
read_variants, preadv = set(), os.preadv
def record_read(descriptor, buffers, start):
    count = preadv(descriptor, buffers, start)
    read_variants.update(range((start - 3) // 2100, (start - 3 + count) // 2100))
    return count
os.preadv = record_read
atexit.register(lambda: Path(sys.argv[-1]).with_name(platform.node()).write_text(str(len(read_variants))))
from hpcfs.cli.main import main
main()
"""


def test_each_host_reads_at_most_a_third_of_a_large_file(tmp_path):
    rng, variant_count = np.random.default_rng(0), 200_000
    codes = rng.choice(np.array([0x00, 0xAB, 0xFE, 0xEA, 0xB8, 0x2F], np.uint8), (variant_count, 2100))
    (path := tmp_path / "g.bed").write_bytes(b"\x6c\x1b\x01" + codes.tobytes())
    y = unpack_codes(codes[::20_000].copy(), np.arange(8400)).sum(axis=1) + rng.normal(size=8400)
    path.with_suffix(".bim").write_text("".join(f"1 rs{index} 0 {index} A G\n" for index in range(variant_count)))
    path.with_suffix(".fam").write_text("".join(f"{index} s{index} 0 0 1 {y[index]}\n" for index in range(8400)))
    with network(4, tmp_path) as hosts:
        command = [sys.executable, "-c", RECORD_READS, "run", path, "--no-report", "--out", tmp_path / "out"]
        wait_for_exit(hosts.start(MPIRUN, command))
    fractions = [int((tmp_path / f"host{number}").read_text()) / variant_count for number in range(1, 5)]
    print(fractions)
    assert all(0.24 < fraction <= 1 / 3 for fraction in fractions)
    selected = [row["feature"] for row in read_csv_rows(tmp_path / "out/selected.csv")]
    assert set(selected[:10]) == {f"rs{index}_A" for index in range(0, variant_count, 20_000)}
