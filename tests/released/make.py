"""Writes version-N.tar.xz, with a checkout of the release that wrote format version N first on the path:

    PYTHONPATH=CHECKOUT python tests/released/make.py

Version 1 is commit 1ab09d8, and version 2 is commit ad9ab22. This script uses the names of those releases. An archive
has data/, the output directories as the release left them, and in expected/ its tables and predictions for each.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd

files = resolve_name("hpcfs.store.files")
VERSION = files.FORMAT_VERSION
SHARED = "--runs 2 --folds 2 --threads 1 --no-report"
SWARM = "--particles 10 --evaluations 200 --cv 3"
FROGS = "--frogs 8 --memeplexes 2 --submemeplex 3 --turns 2 --shuffles 4 --frog-size 6 --cv 3"
FINISHED = {
    "mixed": f"data/two.csv --method consensus,cso,f-score --permutations 2 --test data/two-new.csv {SWARM}",
    "counts": "data/three.csv --transform log-cpm",
}
STOPPED = {
    "cso": ("search", f"data/two.csv --method cso --pool-share 0.3 {SWARM}"),
    "sfla": ("search", f"data/two.csv --method sfla {FROGS}"),
    "consensus": ("search", "data/two.csv"),
}
if VERSION == 1:
    STOPPED["pso"] = "search", f"data/two.csv --method pso {SWARM}"
    STOPPED |= {method: ("filter", f"data/two.csv --method {method}") for method in ("mrmr", "relieff")}
else:
    FINISHED["batches"] = "data/batches.csv --batch site --covariates age"
    FINISHED["continuous"] = "data/continuous.csv --label dose"
    FINISHED["survival"] = "data/survival.csv --time months --event died"
    STOPPED["sparse"] = "search", f"data/sparse.svm --method cso {SWARM}"


def write_data(directory):
    """Write the inputs. The controls are the rarer class, which version 1 takes as positive and later ones do not."""
    rng, other_rng = np.random.default_rng(0), np.random.default_rng(1)

    def write_table(name, values, **columns):
        frame = pd.DataFrame(values, columns=[f"g{column}" for column in range(values.shape[1])])
        frame.insert(0, "sample", [f"{name}-{row}" for row in range(len(values))])
        frame.assign(**columns).to_csv(directory / f"{name}.csv", index=False)

    directory.mkdir()
    for suffix, count in (("", 45), ("-new", 15)):
        y = np.arange(count) % 3
        values = (rng.normal(size=(count, 60)) + 1.1 * np.outer(y > 0, np.arange(60) < 6)).round(3)
        classes = {"class": np.where(y > 0, "tumour", "control")}
        write_table(f"two{suffix}", values, **classes)
        means = np.full((count, 30), 40.0)
        means[:, :6] *= 1 + 0.6 * np.tile(np.eye(3)[y], 2)
        counts = rng.poisson(means * rng.uniform(0.5, 2, (count, 1))).astype(float)
        counts[rng.random(counts.shape) < 0.04] = np.nan
        write_table(f"three{suffix}", counts, **{"class": np.array(["basal", "luminal", "stromal"])[y]})
        if VERSION > 1:
            site, age = np.arange(count) % 2 if not suffix else np.full(count, 2), other_rng.integers(40, 80, count)
            write_table(f"batches{suffix}", values[:, :20] + 2 * site[:, None], site=site, age=age, **classes)
            signal = values[:, :3].sum(axis=1) + other_rng.normal(size=count)
            write_table(f"continuous{suffix}", values[:, :20], dose=signal.round(3))
            months = other_rng.exponential(20 * np.exp(-signal / 3)).round(1) + 1
            write_table(f"survival{suffix}", values[:, :20], months=months.clip(0, 25), died=(months < 25) * 1)
            rows = (" ".join(f"{i + 1}:{row[i]}" for i in np.flatnonzero(row > 0.8)) for row in values)
            lines = (f"{int(label > 0)} {row} 61:1\n" for label, row in zip(y, rows))
            (directory / f"sparse{suffix}.svm").write_text("".join(lines))


def store_relative_paths():
    write_record, prefix = files.put, str(Path.cwd())

    def write_without_prefix(group, record):
        values = {name: value for name, value in record.items() if not isinstance(value, np.ndarray)}
        write_record(group, record | json.loads(json.dumps(values).replace(prefix, "")))

    files.put = write_without_prefix


def stop_halfway(kind):
    """Request a stop, as a signal would, in the first stage of this `kind`, and print that stage's progress."""

    def wrap_factory(create_stage, keeper):
        def create_stopping_stage():
            stage = create_stage()
            step = stage.step

            def step_and_stop():
                step()
                if 0.4 <= stage.progress < 1:
                    print(stage.progress)
                    keeper.stop.asked.set()

            stage.step = step_and_stop
            return stage

        return create_stopping_stage

    if VERSION > 1:
        stages = resolve_name("hpcfs.study.running.checkpointing:CheckpointedStages")
        search = stages.search
        stages.search = lambda self, create_stage: search(self, wrap_factory(create_stage, self.keeper))
        return
    for module in ("greedy", "relief"):  # short steps, as on wide data
        resolve_name(f"hpcfs.filters.{module}").WORK_PER_STEP = 0
    context = resolve_name("hpcfs.study.checkpointing:Checkpointed")
    advance = context.advance
    context.advance = lambda self, name, create_stage, keep=False: advance(
        self, name, wrap_factory(create_stage, self.keeper) if keep == (kind == "filter") else create_stage, keep
    )


def run_release(work, command, stop="never"):
    arguments = [sys.executable, Path(__file__).resolve(), stop, *command.split()]
    process = subprocess.run(arguments, cwd=work, capture_output=True, text=True)
    assert process.returncode == (0 if stop == "never" else 75), process.stdout + process.stderr
    return process.stdout


def record_results(work, name, job, with_predictions=True):
    """Keep the tables of an uninterrupted run, and each method's predictions for new samples."""
    run_release(work, f"run {job} {SHARED} --out {name}")
    expected = work / "expected" / name
    expected.mkdir(parents=True)
    for table in ("runs.csv", "selected.csv", "predictions.csv"):
        shutil.copy(work / name / table, expected)
    new = job.split()[0].replace(".", "-new.")
    for method in pd.read_csv(expected / "runs.csv")["method"].unique() if with_predictions else []:
        run_release(work, f"predict {name} {new} --method {method} --out expected/{name}/new-{method}.csv")


def write_archive(work):
    """Archive only records and model files. The other outputs are made from them, and some hold paths."""
    paths = [*work.glob("data/*"), *work.glob("expected/*/*"), *work.rglob("*.h5")]
    paths += [*work.glob("*/model.json"), *work.glob("*/models/*.json")]
    with tarfile.open(Path(__file__).with_name(f"version-{VERSION}.tar.xz"), "w:xz") as archive:
        for path in sorted(paths):
            for private in (work, Path(sys.prefix), Path(files.__file__).parents[2]):
                assert bytes(private) not in path.read_bytes(), path
            member = tarfile.TarInfo(path.relative_to(work).as_posix())
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def make_archive(work):
    write_data(work / "data")
    for name, job in FINISHED.items():
        record_results(work, name, job)
    shutil.rmtree(work / "counts" / "checkpoints")
    for name, (kind, job) in STOPPED.items():
        record_results(work, name, job, with_predictions=False)
        final = next(run for key, run in files.read_groups(work / name / "results.h5").items() if "/final/" in key)
        history = final["history"].tolist() if "history" in final else None
        shutil.rmtree(work / name)
        progress = run_release(work, f"run {job} {SHARED} --out {name}", stop=kind)
        stage = {"stopped_at": float(progress), "unbroken_history": history}
        (work / "expected" / name / "stage.json").write_text(json.dumps(stage))
    write_archive(work)


if __name__ == "__main__":
    if sys.argv[1:]:
        store_relative_paths()
        if (stop := sys.argv.pop(1)) != "never":
            stop_halfway(stop)
        resolve_name("hpcfs.cli.main:main")()
    with tempfile.TemporaryDirectory() as temporary:
        make_archive(Path(temporary).resolve())
