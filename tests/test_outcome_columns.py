"""Times, events, classes and covariates as clinical tables give them."""

import json

import numpy as np
import pandas as pd
import pytest

import hpcfs
from hpcfs import InputError, load
from hpcfs.cli.arguments import parse_arguments
from hpcfs.cli.inspect import inspect_dataset
from hpcfs.data import checks
from hpcfs.data.events import build_survival_records
from hpcfs.data.targets.positive import choose_positive_class
from hpcfs.options import parse_options
from hpcfs.preprocessing.covariates import Covariate
from hpcfs.readers.options import ReadOptions

FEATURES = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 5)).round(3)).add_prefix("g")
FEATURES.index = pd.Index([f"s{index}" for index in range(40)], name="sample")
TIMES, IS_EVENT = np.arange(40) * 7.0 + 10, np.arange(40) % 4 > 0
TWO_TIMES = FEATURES.assign(
    status=np.where(IS_EVENT, "dead", "alive"),
    death=np.where(IS_EVENT, TIMES, np.nan),
    contact=np.where(IS_EVENT, np.resize([np.nan, 3, 999], 40), TIMES),
)


def test_time_column_that_censored_samples_lack_is_rejected(write, tmp_path):
    message = "10 of the 10 censored samples have no time.*LAST_FOLLOW_UP"
    with pytest.raises(InputError, match=message):
        load(write(TWO_TIMES.to_csv()), time="death", event="status")
    with pytest.raises(InputError, match=message):
        hpcfs.run(TWO_TIMES, time="death", event="status", out=tmp_path / "out")


@pytest.mark.parametrize("time", [["death", "contact"], ("contact", "death")])
def test_two_time_columns_are_merged_in_either_order(write, time):
    data = load(write(TWO_TIMES.to_csv()), time=time, event="status")
    assert data.y.tolist() == list(zip(IS_EVENT, TIMES)) and data.X.shape == (40, 5)


def test_death_from_another_cause_is_censored_at_its_time():
    times = np.array([["5", ""], ["7", ""], ["", "9"], ["", "4"]])
    records = build_survival_records(np.array(["DOD", "DOC", "NED", "NED"]), times, np.arange(4), "DOD")
    assert records.tolist() == [(True, 5), (False, 7), (False, 9), (False, 4)]


def test_misspelled_event_is_not_censored():
    events, times = np.array(["DOD", "DOD.", "NED"]), np.array(["1", "2", "3"])
    with pytest.raises(InputError, match=r"'DOD' and 'DOD\.' differ only in punctuation"):
        build_survival_records(events, times, times, "DOD")


def test_several_event_values(write):
    path = write(FEATURES.assign(time=TIMES, status=["DOD", "DOC", "NED", "AWD"] * 10).to_csv())
    data = load(path, time="time", event="status", event_value=["DOD", "doc"])
    assert data.y["event"].tolist() == [True, True, False, False] * 10
    with pytest.raises(InputError, match="unknown event value 'DOCC'"):
        load(path, time="time", event="status", event_value=["DOD", "DOCC"])
    events, times = np.array(["DOD", "NED", "AWD"]), np.array(["1", "2", "3"])
    assert build_survival_records(events, times, times, ["DOD", "DOC"], is_training=False)["event"].tolist() == [
        1,
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("command", "time", "event_value"),
    [
        ("--event e --time t data.csv", "t", None),
        ("--event e --time t u data.csv", ("t", "u"), None),
        ("--time t --time u --event-value 1 -1 data.csv", ("t", "u"), ("1", "-1")),
        ("data.csv --event-value a --event-value b c --time t", "t", ("a", "b", "c")),
    ],
)
def test_multi_value_flags_do_not_consume_the_data_path(write, monkeypatch, command, time, event_value):
    monkeypatch.chdir(write("").parent)
    values = parse_arguments(["run", *command.split()], is_root=False)[1]
    assert values.pop("inputs") == ["data.csv"]
    options = parse_options(ReadOptions, values)
    assert (options.time, options.event_value) == (time, event_value)
    assert parse_options(ReadOptions, json.loads(json.dumps({"time": time}))).time == time


def create_intervals(entry_times=0):
    stops = np.random.default_rng(1).integers(5, 200, (20, 2)).cumsum(axis=1) + np.reshape(entry_times, (-1, 1))
    starts = np.column_stack([np.broadcast_to(entry_times, 20), stops[:, 0]])
    frame = FEATURES.reset_index(drop=True).assign(a=starts.ravel(), b=stops.ravel(), status=[0, 1, 0, 0] * 10)
    return frame.assign(who=[f"p{row // 2}" for row in range(40)])


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (create_intervals().drop(columns="who"), {}),
        (create_intervals(), {"drop": ["a"], "group": "who"}),
        (create_intervals(np.arange(20) + 50).sample(frac=1, random_state=0), {}),
    ],
)
def test_start_stop_rows_are_rejected(write, frame, options):
    with pytest.raises(InputError, match=r"\(start, stop\] intervals that start at 'a'"):
        load(write(frame.to_csv(index=False)), time="b", event="status", **options)


def test_start_stop_rows_are_rejected_in_memory_and_as_two_times(write, tmp_path):
    frame = create_intervals()
    with pytest.raises(InputError, match=r"\(start, stop\] intervals that start at 'a'"):
        hpcfs.run(frame, time="b", event="status", group="who", out=tmp_path / "out")
    with pytest.raises(InputError, match=r"\(start, stop\]"):
        load(write(frame.to_csv(index=False)), time=["a", "b"], event="status")


def test_sparse_counts_are_not_detected_as_start_times(write):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.poisson(0.2, (60, 3000))).add_prefix("g")
    frame = frame.assign(years=rng.integers(1, 8, 60), status=[0, 1] * 30, patient=np.arange(60) // 2)
    assert load(write(frame.to_csv(index=False)), time="years", event="status", group="patient").X.shape == (60, 3000)


@pytest.mark.parametrize(
    ("options", "sample_count"),
    [({"time": "days", "event": "OS"}, 30), ({"label": "OS"}, 30), ({"label": "tissue"}, 40)],
)
def test_normal_tissue_is_excluded_from_a_patient_level_outcome(write, options, sample_count):
    patients = np.arange(40) % 30
    names = [f"TCGA-AB-{patient:04}-{'01' if row < 30 else '11'}A" for row, patient in enumerate(patients)]
    sheet = pd.DataFrame({"OS": patients % 2, "days": patients + 1, "tissue": ["tumour"] * 30 + ["normal"] * 10}, names)
    data = load(write(FEATURES.set_axis(names).T.to_csv()), labels=write(sheet.to_csv(), "sheet.csv"), **options)
    assert data.sample_names.tolist() == names[:sample_count]


def test_counts_read_as_classes_cause_a_hint(write):
    path = write(FEATURES.assign(lesions=np.arange(40) % 8, grade=np.arange(40) % 3).to_csv())
    assert "--outcome continuous" in checks.collect_warnings(load(path, "lesions"), 5, "none")[0]
    assert "--outcome continuous" in checks.format_description(load(path, "grade"), 0, 0)
    assert not checks.collect_warnings(load(path, "lesions", outcome="classes"), 5, "none")


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("ER+", "ER-"),
        ("+", "−"),
        ("HPV(+)", "HPV(-)"),
        ("ER +ve", "ER -ve"),
        ("ER+/HER2-", "ER-/HER2-"),
        ("HER2+", "other"),
        ("KRAS mutant", "KRAS wild-type"),
        ("G12D", "WT"),
        ("methylated", "unmethylated"),
        ("WT", "normal"),
        ("WT treated", "WT control"),
        ("AML - relapse", "Old Control"),
    ],
)
def test_positive_class_does_not_depend_on_frequency_or_order(positive, negative):
    for classes in ([positive, negative], [negative, positive]):
        for y in ([0, 0, 1], [0, 1, 1]):
            assert classes[choose_positive_class(classes, np.array(y), None)] == positive


def test_missing_covariates_are_counted(write, capsys):
    path = write(FEATURES.assign(label=["a", "b"] * 20, grade=["1", "2", "3", ""] * 10).to_csv())
    inspect_dataset({"source": str(path), "covariates": ["grade"]})
    output, expected = capsys.readouterr().out, "'grade' (10 of 40 missing"
    assert expected in output and "Warning: Covariate 'grade' is missing for 10" in output
    assert expected in checks.format_description(load(path, covariates=["grade"]), 0, 0)


def create_covariate(values):
    return Covariate.from_fields("c", np.array(values, str))


def test_spelling_variants_are_no_categories():
    assert create_covariate(["Paris", "Paris", "paris", "Boston"]).levels == ["Paris", "Boston"]
    with pytest.raises(InputError, match=r"'Paris' and 'Paris\.'"):
        create_covariate(["Paris", "Paris.", "Boston"])


def test_recoded_binary_covariate_is_rejected():
    with pytest.raises(InputError, match="holds '2', where the training data has numbers from 0 to 1"):
        create_covariate([0, 1]).encode(np.array(["1", "2", "", "2"]))


@pytest.mark.parametrize(
    ("training", "new", "expects_warning"),
    [
        ([1, 2, 3], [0, 1, 2], True),
        ([48, 110], [130, 160, 210], True),
        ([0, 100], [0.1, 0.2, 0.5, 0.7, 0.9], True),
        ([31, 78], [*range(30, 80, 3), 85], False),
    ],
)
def test_covariate_in_other_units_causes_a_warning(monkeypatch, training, new, expects_warning):
    messages = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, message, *values: messages.append(message % values))
    create_covariate(training).encode(np.array(new, str))
    assert any("coding or unit" in message for message in messages) == expects_warning


@pytest.mark.parametrize(
    ("values", "expected"),
    [([23.7, 87.2], [20, 90]), ([0, 1], [0, 1]), ([-0.0312, 0.0471], [-0.04, 0.05]), ([1961, 1979], [1960, 1980])],
)
def test_covariate_limits_are_rounded_outward(values, expected):
    assert create_covariate(values).limits == expected
