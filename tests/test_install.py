"""The Makefile's choice of interpreter, and the declared dependency versions."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from running import ROOT

VERSION = (ROOT / ".python-version").read_text().strip()
OTHER_PYTHON = "echo 3.99"
# Skipping pip makes the environment in milliseconds.
REQUIRED_PYTHON = f'[ "$1" = -m ] && set -- "$@" --without-pip; exec "{sys.executable}" "$@"'


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def make_venv(tmp_path):
    """Run `make venv` where python3 has another version, and the first python3.x is a shim that fails."""
    write_script(tmp_path / "shims/python3", OTHER_PYTHON)
    write_script(tmp_path / f"shims/python{VERSION}", "echo 'command not found' >&2; exit 127")
    (tmp_path / "bin").mkdir()
    for name in ("cat", "make", "rm"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/shims:{tmp_path}/bin"}
    command = ["make", "venv", f"VENV={tmp_path}/venv"]
    return lambda *variables: subprocess.run([*command, *variables], cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    "location", [f"bin/python{VERSION}", "bin/python3", f".pyenv/versions/{VERSION}.1/bin/python3"]
)
def test_make_finds_the_required_python(make_venv, tmp_path, location):
    write_script(tmp_path / location, REQUIRED_PYTHON)
    for _ in range(2):
        result = make_venv()
        assert (result.returncode, result.stderr) == (0, "")
    assert f"version = {VERSION}." in (tmp_path / "venv/pyvenv.cfg").read_text()


@pytest.mark.parametrize(
    ("variables", "expected"), [([], f"uv python install {VERSION}"), (["PYTHON=python3"], f"is not Python {VERSION}")]
)
def test_make_reports_a_missing_python_in_one_line(make_venv, tmp_path, variables, expected):
    result = make_venv(*variables)
    message, _make_error = result.stderr.splitlines()
    assert result.returncode and expected in message and not (tmp_path / "venv").exists()


def test_make_refuses_an_environment_of_another_python(make_venv, tmp_path):
    write_script(tmp_path / f"bin/python{VERSION}", REQUIRED_PYTHON)
    write_script(tmp_path / "venv/bin/python", OTHER_PYTHON)
    (tmp_path / "venv/pyvenv.cfg").touch()
    result = make_venv()
    assert result.returncode and f"is not a working Python {VERSION} environment" in result.stderr


def test_lower_bounds_are_the_pinned_minor_versions():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [text for name, texts in project["optional-dependencies"].items() if name != "bench" for text in texts]
    for requirement in map(Requirement, project["dependencies"] + extras):
        if requirement.name != "hpcfs":
            minor_version = ".".join(pins[requirement.name].split(".")[:2])
            assert f">={minor_version}" in map(str, requirement.specifier), requirement
