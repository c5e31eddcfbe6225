"""Runs the manual's examples. Blocks marked `console` need a cluster or a network, and are left out."""

import gzip
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from running import ROOT, run_hpcfs

from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.options import describe_field
from hpcfs.selection.registry import METHODS
from hpcfs.workflow.assembly import read_job_file
from hpcfs.workflow.job import Job
from hpcfs.workflow.settings import SECTIONS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEED_PUBLIC_DATA = {"formats", "settings"}


def read_examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def write_synthetic_files(directory):
    """Write generated files under the names, and in the layouts, of the public ones."""
    data = generate_planted_dataset(62, 2000)
    np.savetxt(directory / "colon.csv", np.c_[data.X, data.y == "tumour"], "%.6g", ",")
    data = generate_planted_dataset(90, 500)
    table = pd.DataFrame(data.X, data.sample_names, data.feature_names).assign(**{"class": data.y})
    table[:60].to_csv(directory / "cohort.csv", index_label="sample")
    (2 * table[60:].drop(columns="class") + 5).join(table["class"]).to_csv(directory / "other-lab.csv")
    data, names = generate_planted_dataset(25, 3000, effect=2.5), [f"GSM{184354 + index}" for index in range(25)]
    states = np.where(data.y == "tumour", "Parkinson's Disease", "Old Control")
    header = [["geo_accession", *names], ["characteristics_ch1", *states], ["characteristics_ch1", *"fm" * 12, "f"]]
    table = pd.DataFrame(2**data.X.T, data.feature_names, names).to_csv(sep="\t", index_label="ID_REF")
    with gzip.open(directory / "GSE7621_series_matrix.txt.gz", "wt") as file:
        file.writelines("!Sample_" + "\t".join(fields) + "\n" for fields in header)
        file.write(f"!series_matrix_table_begin\n{table}!series_matrix_table_end\n")


@pytest.mark.parametrize("page", list(filter(read_examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, request):
    if page.stem in NEED_PUBLIC_DATA or (page.stem == "walkthrough" and os.environ.get("HPCFS_DATA")):
        for path in request.getfixturevalue("real_data").glob("formats/*/*"):
            (tmp_path / path.name).symlink_to(path)
    else:
        write_synthetic_files(tmp_path)
    if page.stem == "outputs":
        run_hpcfs("demo", "--runs", 0, "--no-report", cwd=tmp_path)
    env, script = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}, ""
    for language, code in read_examples(page):
        if language == "toml":
            (tmp_path / "job.toml").write_text(code)
        if match := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / match[1]).write_text(code)
        script += code if language == "python" else ""
        command = {"sh": ["sh", "-ec", code], "python": [sys.executable, "-c", script]}
        process = subprocess.run(
            command.get(language, ["hpcfs", "run", "job.toml"]), cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert process.returncode == 0, code + process.stderr


def format_settings_table(struct_type):
    lines = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for field in msgspec.structs.fields(struct_type):
        text, value_type, choices = describe_field(field)
        default = field.default[0] if value_type is tuple and field.default else field.default
        default_text = "" if default in (None, (), msgspec.NODEFAULT) else f"`{str(default).lower()}`"
        options = f" ({', '.join(f'`{choice}`' for choice in choices)})" if choices else ""
        lines.append(f"| `{field.name}` | {default_text} | {text}{options} |")
    return "\n".join(lines) + "\n"


def test_every_setting_and_method_is_listed():
    for struct_type in SECTIONS.values():
        assert format_settings_table(struct_type) in (ROOT / "docs/settings.md").read_text("utf-8")
    assert all(f"`{name}`" in (ROOT / "docs/methods.md").read_text("utf-8") for name in METHODS)


def test_link_targets_exist():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / (target or page.name)
            assert linked.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.M) if anchor else []
            anchors = [heading.replace(" ", "-").replace("'", "") for heading in headings]
            assert not anchor or anchor in anchors, (page, anchor)


@pytest.mark.parametrize("path", sorted(ROOT.glob("jobs/*.toml")), ids=lambda path: path.stem)
def test_job_files_name_the_public_data(path, real_data):
    job = Job.from_options(read_job_file(path) | {"data_dir": str(real_data / "benchmarks")})
    assert all(Path(name).is_file() for source in job.get_sources() for name in (source.path, source.test) if name)
