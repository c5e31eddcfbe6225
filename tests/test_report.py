import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from running import SMALL_SWARM, read_csv_rows, run_hpcfs

from hpcfs.data.synthetic import generate_planted_dataset

NAMES = ["=1+1", "<script>alert(1)</script>", r"$\frac{a$ & 50%_x", "@SUM(A1)", "基因 é", "a;=b"]
CLASSES = {"class_0": "<b>one</b>", "class_1": "_two $x^$", "class_2": "-three"}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The output of a job whose best features, classes and data file have names that need escaping."""
    directory, data = tmp_path_factory.mktemp("report"), generate_planted_dataset(60, 80, copies=0, classes=3, effect=3)
    frame = pd.DataFrame(data.X, columns=data.feature_names).rename(
        columns={f"signal_{n + 1}": NAMES[n] for n in range(6)}
    )
    frame.assign(label=[CLASSES[label] for label in data.y]).to_csv(path := directory / "a_b & <c>|.csv", index=False)
    run_hpcfs(
        "run",
        path,
        "--method",
        "consensus,cso,f-score,all",
        "--n-features",
        6,
        "--out",
        directory / "out",
        *SMALL_SWARM,
    )
    return directory / "out"


def test_names_are_escaped_in_tables_and_figures(output_directory):
    panel = {row["feature"] for row in read_csv_rows(output_directory / "selected.csv") if row["method"] == "consensus"}
    assert panel == {"'=1+1", *NAMES[1:3], "'@SUM(A1)", NAMES[4], "a;'=b"}
    assert "'-three" in {row["true_class"] for row in read_csv_rows(output_directory / "predictions.csv")}
    assert r"a\_b \& \ensuremath{<}c" in (output_directory / "comparison.tex").read_text()
    assert r"a\_b \& \<c\>\|" in (output_directory / "comparison.md").read_text()
    figures = {
        path.stem.rpartition("-")[2]: "".join(ElementTree.parse(path).getroot().itertext())
        for path in output_directory.glob("figures/*.svg")
    }
    expected = "optimism comparison front frequency confusion roc calibration sizes convergence values heat_map"
    assert set(figures) == set(expected.split())
    assert NAMES[2] in figures["frequency"] and "_two $x^$" in figures["values"] and "r1" in figures["convergence"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="no Chromium")
def test_the_page_in_a_browser(output_directory):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((output_directory / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [(output_directory / "report.html").as_uri()]
        assert "Held-out balanced accuracy" in page.locator(".card").first.inner_text()
        assert set(page.locator(".panel").first.locator("b").all_inner_texts()) == set(NAMES)
        assert page.locator("script").count() == 0 and "Nadeau" in page.inner_text("body")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 16 and min(widths) > 0
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
