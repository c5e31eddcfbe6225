"""Plug-in searches, their revisions, and methods added to a finished job."""

import re
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import (
    ROOT,
    kill_process_tree,
    read_csv_rows,
    read_results,
    read_summary,
    run_hpcfs,
    save_dataset,
    start_hpcfs,
    wait_for,
    wait_for_exit,
)
from test_methods import round_trip_hdf5

import hpcfs as api
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.errors import InputError
from hpcfs.selection.plugins import Plugin
from hpcfs.selection.search import state as search_state
from hpcfs.selection.search.driver import SearchDriver
from hpcfs.selection.search.public import Problem
from hpcfs.storage import files

CLIMBER = re.search(r"```python\n(# climber.py.*?)```", (ROOT / "docs/searches.md").read_text("utf-8"), re.S)[1]
QUICK = ["--runs", 1, "--evaluations", 200, "--no-report"]


@pytest.fixture
def start_job(tmp_path):
    """A function that starts a job in a directory with the manual's example search."""
    (tmp_path / "climber.py").write_text(CLIMBER)
    data = save_dataset(tmp_path / "d.npz")
    return lambda *flags, **options: start_hpcfs(
        "run", data, "--method", "climber.py:Climber", *flags, cwd=tmp_path, **options
    )


def test_the_manuals_search_is_the_same_on_any_ranks_and_across_a_kill(start_job, tmp_path):
    flags = ["--runs", 1, "--evaluations", 12_000, "--flips", 3, "--max-features", 12, "--no-report", "--out"]
    for ranks in (1, 3):
        wait_for_exit(start_job(*flags, ranks, ranks=ranks))
    job, state = start_job(*flags, "killed", "--checkpoint-every", 0, ranks=3), tmp_path / "killed/checkpoints/data-1"
    wait_for(lambda: list(state.glob("*/state.Climber.previous.h5")), job)
    time.sleep(0.1)
    kill_process_tree(job)
    assert 0 < files.read_file(next(state.glob("*/state.Climber.previous.h5")))["evaluations"] < 12_000
    run_hpcfs("resume", tmp_path / "killed")
    assert read_results(tmp_path / "1") == read_results(tmp_path / "3") == read_results(tmp_path / "killed")
    result = read_summary(tmp_path / "killed")
    assert result["search_settings"] == {"Climber": {"flips": 3, "candidates": 16}}
    assert len(result["datasets"][0]["methods"][0]["panel"]["features"]) <= 12


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("width = len(self.best)", "width = 1 / 0", "raised ZeroDivisionError in ask (climber.py, line 17)"),
        ("return self.best ^", "return self.best  #", "Booleans of shape (candidates, 300), not bool of shape (300,)"),
        ("self.score = -1.0", "self.score, self.rng = -1.0, rng", "attribute 'rng' holds a Generator"),
        ("def tell", "def told", "lacks tell"),
        ("import hpcfs", "import hpcfs, absent", "ModuleNotFoundError in loading (climber.py, line 2)"),
        ("class Climber", "class Climbers", "did you mean 'Climbers'"),
        ("flips: int = 2", "flips: int = 'two'", "setting flips of Climber cannot be 'two'"),
    ],
)
def test_a_faulty_search_is_reported_before_the_job_starts(start_job, tmp_path, old, new, message):
    (tmp_path / "climber.py").write_text(CLIMBER.replace(old, new))
    output = wait_for_exit(start_job("--out", "out"), 2)
    assert message in output and output.count("\n") == 1 and not (tmp_path / "out").exists()


def test_a_changed_search_is_not_mixed_with_its_old_runs(start_job, tmp_path):
    wait_for_exit(start_job(*QUICK, "--out", "out"))
    before, out = read_results(tmp_path / "out"), tmp_path / "out"
    assert "flips was 2 and is now 5" in run_hpcfs("resume", out, "--flips", 5, code=2)
    (tmp_path / "climber.py").write_text(CLIMBER + "# a comment\n")
    assert "no runs are left" in run_hpcfs("resume", out)
    (tmp_path / "climber.py").write_text(CLIMBER.replace("10 *", "20 *"))
    assert "not mixed with new ones" in run_hpcfs("resume", out, "--runs", 2, code=2)
    (tmp_path / "climber.py").write_text("raise SystemExit('it was loaded')")
    assert (
        "Climber" in run_hpcfs("status", out) and "Climber" in run_hpcfs("report", out) and read_results(out) == before
    )
    assert "2 runs to do" in run_hpcfs("resume", out, "--method", "f-score")


def test_a_method_is_added_to_a_finished_job(tmp_path):
    flags = ["run", save_dataset(tmp_path / "d.npz"), "--runs", 2, "--no-report", "--out"]
    swarm = ["--particles", 10, "--evaluations", 100]
    run_hpcfs(*flags, tmp_path / "both", "--method", "consensus,cso", "--subsamples", 8, *swarm)
    run_hpcfs(*flags, tmp_path / "added", "--subsamples", 8)
    assert "3 runs to do" in run_hpcfs(*flags, tmp_path / "added", "--method", "cso", *swarm)
    assert read_results(tmp_path / "added") == read_results(tmp_path / "both")
    assert "no runs are left" in run_hpcfs("resume", tmp_path / "added")
    assert "max_features was None" in run_hpcfs(
        "resume", tmp_path / "added", "--method", "ga", "--max-features", 5, code=2
    )


def test_a_package_offers_a_search_through_an_entry_point(start_job, tmp_path):
    (info := tmp_path / "climber-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: climber\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hpcfs.methods]\nhill-climb = climber:Climber\n")
    wait_for_exit(start_job(*QUICK, "--method", "hill-climb", "--out", "out"))
    runs = read_csv_rows(tmp_path / "out/runs.csv")
    assert [row["method"] for row in runs] == ["Climber", "hill-climb"] and runs[0]["features"] == runs[1]["features"]


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("aé", max_size=3)
ARRAYS = st.sampled_from([np.arange(3), np.float32(0.1), np.zeros((0, 2), bool), np.array(["é"]), np.int8(3)])


def build_containers(inner):
    return st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(LEAVES | st.tuples(LEAVES), inner)


@given(st.recursive(LEAVES | ARRAYS, build_containers, max_leaves=8))
def test_attributes_round_trip_with_their_types(value):
    assert repr(
        search_state.decode_attributes(round_trip_hdf5(search_state.encode_attributes({"best": value})))
    ) == repr({"best": value})


class TwoGenerationSearch(api.Search):
    def start(self, problem, rng):
        self.problem = problem

    def ask(self, rng):
        if self.problem.generation < 2:
            return (self.problem.relevance == self.problem.relevance.max())[None]

    def tell(self, subsets, scores):
        pass


def test_a_job_from_python_equals_the_command_lines(tmp_path):
    data, settings = generate_planted_dataset(60, 100), {"method": ["mrmr", "f-score"], "runs": 2, "report": False}
    frame = pd.DataFrame(data.X, data.sample_names, data.feature_names)
    path = save_dataset(tmp_path / "d.npz", data)
    run_hpcfs(
        "run", path, "--method", "mrmr,f-score", "--runs", 2, "--test", path, "--out", tmp_path / "cli", "--no-report"
    )
    expected = pd.read_csv(tmp_path / "cli/predictions.csv").drop(columns=["dataset", "run"])
    forms = [(path, {}), (data, {}), ((frame, data.y), {}), (frame.assign(state=data.y), {"label": "state"})]
    for index, (source, options) in enumerate(forms):
        outputs = api.run(source, test=source, out=tmp_path / str(index), **settings, **options)
        pd.testing.assert_frame_equal(outputs.predictions[expected.columns], expected)
    assert len(outputs.comparison) == 2 and outputs.summary["complete"]
    assert "repeat that call" in run_hpcfs("resume", outputs.folder, code=2)
    custom = api.run(data.X, data.y, method=TwoGenerationSearch, runs=1, report=False, out=tmp_path / "own")
    assert custom.runs.evaluations.tolist() == [2] and custom.runs.method.tolist() == ["TwoGenerationSearch"]


def test_a_job_from_python_under_mpirun_is_stopped_and_resumed(tmp_path):
    script = """
import hpcfs, hpcfs.errors
data = hpcfs.load("builtin:demo")
settings = dict(method="cso", runs=1, evaluations=1000, report=False, out="out")
try:
    hpcfs.run(data, wall_time=0, **settings)
except hpcfs.errors.JobStoppedError:
    print(f"[{len(hpcfs.run(data, **settings).predictions)} rows]")
"""
    assert run_hpcfs(program=("-c", script), ranks=2, cwd=tmp_path).count("[24 rows]") == 2


IMPORTING_SEARCH = """
import hpcfs
class Importing(hpcfs.Search):
    def start(self, problem, rng):
        self.n_features = problem.n_features
    def ask(self, rng):
        from {module} import RATE
        return rng.random((4, self.n_features)) < RATE
    def tell(self, subsets, scores):
        pass
    def get_rate(self):
        from {module} import RATE
        return RATE
"""


def write_importing_search(directory, module, content):
    """Write a search that imports `module` inside its methods, and return its value for --method."""
    module_path = directory / f"{module.replace('.', '/')}.py"
    module_path.parent.mkdir(parents=True, exist_ok=True)
    module_path.write_text(content)
    (directory / "search.py").write_text(IMPORTING_SEARCH.format(module=module))
    return f"{directory}/search.py:Importing"


def test_a_method_imports_a_sibling_module_on_every_rank(tmp_path):
    method = write_importing_search(tmp_path / "plugin", "helper", "RATE = 0.05")
    (tmp_path / "helper.py").write_text("raise SystemExit('the working directory took precedence')")
    (tmp_path / "plugin/h5py.py").write_text("raise SystemExit('an unrelated file shadowed a library')")
    run_hpcfs(
        "run", save_dataset(tmp_path / "d.npz"), "--method", method, *QUICK, "--out", "out", ranks=2, cwd=tmp_path
    )
    assert read_summary(tmp_path / "out")["complete"]


def test_an_edited_sibling_module_is_reloaded_as_a_new_revision(tmp_path):
    method = write_importing_search(tmp_path, "edited_package.rates", "from .constants import RATE")
    revisions = []
    for content, expected in [("RATE = 0.5", 0.5), ("RATE = 0.5  # a comment", 0.5), ("RATE = 0.25", 0.25)]:
        (tmp_path / "edited_package/constants.py").write_text(content)
        plugin = Plugin.load(method)
        assert plugin.search().get_rate() == expected
        revisions.append(plugin.revision)
    assert revisions[0] == revisions[1] != revisions[2]


def test_two_searches_cannot_use_one_module_name_for_different_files(tmp_path):
    Plugin.load(write_importing_search(tmp_path / "first", "clashing_helper", "RATE = 0.1"))
    with pytest.raises(InputError, match=r"clashing_helper.*second.*first.*rename"):
        Plugin.load(write_importing_search(tmp_path / "second", "clashing_helper", "RATE = 0.2"))


class ViewSearch(api.Search):
    def start(self, problem, rng):
        self.population = rng.random((4, 6))
        self.views = [self.population[1], self.population[::-1, 2], self.population.T]
        self.snapshot = self.population[1].copy()

    def ask(self, rng):
        return self.population > 0.5

    def tell(self, subsets, scores):
        pass


def test_views_of_an_array_are_still_views_after_a_resume():
    original, resumed = (SearchDriver(ViewSearch(), Problem(6, 10), None, (seed,)) for seed in (1, 2))
    resumed.set_state(round_trip_hdf5(original.get_state()))
    for driver in (original, resumed):
        driver.search.population *= 2
    np.testing.assert_equal(vars(resumed.search), vars(original.search))
