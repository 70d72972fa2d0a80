"""Raw logs and apps' exports."""

import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hsmm_jax import InputError, reproductive
from hsmm_jax.reproductive import apple

MODEL = reproductive.model()


def as_seen(source):
    """Each day's prepared values, by variable."""
    logs = MODEL.read(source)
    found = {name: MODEL.emissions[name].decode(logs.columns[name]).tolist() for name in logs.variables}
    return found | {"temp": np.round(found.get("temp", []), 2), "user": logs.panel.subjects.tolist()}


def days(**columns):
    return pd.DataFrame(columns).assign(user=1, day=lambda table: table.index)


def test_the_13_mucus_readings():
    readings = [
        "none",
        *(
            f"{kind}_{amount}"
            for kind in ("sticky", "creamy", "egg-white", "watery")
            for amount in ("little", "medium", "lots")
        ),
    ]
    assert as_seen(days(mucus=readings))["mucus"] == [
        "none",
        *["sticky"] * 3,
        *["creamy"] * 2,
        *["fertile"] * 2,
        *["very_fertile"] * 5,
    ]


def test_questionable_and_placeholder_temperatures_are_dropped():
    logs = days(temp=[97.0, 97.4, 97.8, 140.0, *[98.6] * 6], questionable_temp=[None, "no", 0, "TRUE", *[None] * 6])
    assert_allclose(as_seen(logs)["temp"], [-0.4, 0, 0.4, *[np.nan] * 7])
    assert np.isnan(as_seen(logs[:-1])["temp"]).sum() == 1  # Five times as frequent is not over five.


def test_a_periods_first_day_is_a_flow():
    logs = days(bleeding=[None, "spotting", "light", "spotting"], first_day=[True, True, True, False])
    assert as_seen(logs)["bleeding"] == ["medium", "medium", "light", "spotting"]
    assert as_seen(days(**{"First Day": ["yes", "no"]}))["bleeding"] == ["medium", None]


def test_drip(tmp_path):
    (tmp_path / "ann.csv").write_text(
        "date,temperature.value,temperature.exclude,bleeding.value,bleeding.exclude,mucus.feeling,mucus.texture,"
        "mucus.value,mucus.exclude,note.value\n"
        '2024-03-05,36.5,false,,,3,1,,false,"two\nlines"\n'
        "2024-03-01,36.0,false,3,false,,,,,\n"
        "2024-03-02,39.0,true,0,false,0,0,0,false,\n"
        "2024-03-03,37.0,false,2,true,1,1,3,true,\n"
    )
    found = as_seen(tmp_path / "ann.csv")
    assert (found["user"], found["bleeding"]) == (["ann"], ["heavy", "spotting", "none", None, "none"])
    assert found["mucus"] == [None, "none", None, None, "very_fertile"]
    assert_allclose(found["temp"], [-0.9, np.nan, 0.9, np.nan, 0])


def test_kindara(tmp_path):
    rows = [
        "id date first_day temperature questionable_temp no_fluid fluid_sticky fluid_creamy fluid_eggwhite "
        "fluid_watery opk preg_test menstruation spotting",
        "007 2024-03-01 true 97.0 false false 0 0 0 0 0 0 0 true",
        "007 2024-03-02 false 99.9 true true 0 0 0 0 2 1 3 true",
        "007 2024-03-03 false 98.0 false false 2 3 0 0 1 2 0 true",
        "007 2024-03-04 false NA false false 0 0 0 0 0 0 0 false",
    ]
    (tmp_path / "days.tsv").write_text("\n".join(rows).replace(" ", "\t"))
    found = as_seen(tmp_path / "days.tsv")
    assert (found["user"], found["bleeding"]) == (["007"], ["medium", "heavy", "spotting", None])
    assert found["mucus"] == [None, "none", "fertile", None]
    assert (found["LH"], found["preg"]) == ([None, "neg", "pos", None], [None, "pos", "neg", None])
    assert_allclose(found["temp"], [-0.5, np.nan, 0.5, np.nan])
    (tmp_path / "days.tsv").write_text("\n".join(rows).replace(" 3 true", " 9 true").replace(" ", "\t"))
    with pytest.raises(InputError, match="column 'menstruation', id '007', date 2024-03-02: '9'"):
        MODEL.read(tmp_path / "days.tsv")


def record(kind, value, start, end=None, inside="", unit=""):
    prefix = "HKQuantity" if unit else "HKCategory"
    return (
        f' <Record type="{prefix}TypeIdentifier{kind}" sourceName="A &amp; B\x0b" {unit and f"unit={unit!r}"} '
        f'startDate="2024-03-{start} -0800" endDate="2024-03-{end or start} -0800" value="{value}"'
    ) + (f">\n  {inside}\n </Record>\n" if inside else "/>\n")


HEAD = '<?xml version="1.0"?>\n<!DOCTYPE HealthData [\n<!ATTLIST Broken\n  type CDATA #REQUIRED\n]>\n<HealthData>\n'
STEPS = record("StepCount", 5, "01 10:00:00", unit="count")
RECORDS = [
    record(
        "MenstrualFlow",
        "HKCategoryValueMenstrualFlowNone",
        "01 23:30:00",
        inside='<MetadataEntry key="HKMenstrualCycleStart" value="1"/>',
    ),
    record("MenstrualFlow", "HKCategoryValueVaginalBleedingLight", "02 00:00:00", "04 00:00:00"),
    record("MenstrualFlow", "HKCategoryValueVaginalBleedingHeavy", "02 12:00:00"),
    record("IntermenstrualBleeding", "HKCategoryValueNotApplicable", "05 12:00:00"),
    record("OvulationTestResult", "HKCategoryValueOvulationTestResultLuteinizingHormoneSurge", "05 08:00:00"),
    record("OvulationTestResult", "HKCategoryValueOvulationTestResultNegative", "05 20:00:00"),
    record("OvulationTestResult", "HKCategoryValueOvulationTestResultIndeterminate", "04 20:00:00"),
    record("CervicalMucusQuality", "HKCategoryValueCervicalMucusQualityEggWhite", "03 20:00:00"),
    record("PregnancyTestResult", "HKCategoryValuePregnancyTestResultNegative", "01 20:00:00"),
    record("BasalBodyTemperature", 99.5, "01 18:00:00", unit="degF"),
    record("BasalBodyTemperature", 97.2, "01 06:00:00", unit="degF"),
    record("BasalBodyTemperature", 37, "02 06:00:00", unit="degC"),
]


@pytest.mark.parametrize("name", ["export.xml", "export.zip"])
def test_apple_health_across_the_edges_of_its_pieces(tmp_path, monkeypatch, name):
    monkeypatch.setattr(apple, "_PIECE", 701)
    text = HEAD + STEPS.join(RECORDS) + "</HealthData>\n"
    (tmp_path / "export.xml").write_text(text)
    with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("apple_health_export/Export.xml", text)
        archive.writestr("apple_health_export/export_cda.xml", text * 2)
    found = as_seen(tmp_path / name)
    assert found["bleeding"] == ["medium", "heavy", "light", None, "spotting"]
    assert (found["LH"], found["preg"]) == ([*[None] * 4, "pos"], ["neg", *[None] * 4])
    assert found["mucus"] == [None, None, "very_fertile", None, None]
    assert_allclose(found["temp"], [-0.7, 0.7, *[np.nan] * 3])


def test_apple_health_is_streamed(tmp_path):
    (tmp_path / "export.xml").write_text(HEAD + STEPS * 500_000 + RECORDS[2] + "</HealthData>")
    tracemalloc.start()
    table = reproductive.open_logs(tmp_path / "export.xml")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["bleeding"].tolist() == ["heavy"]
    assert peak < (tmp_path / "export.xml").stat().st_size / 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + RECORDS[2], "cut short"),
        (HEAD + STEPS + "</HealthData>", "no record of bleeding"),
        (HEAD + RECORDS[2].replace("Heavy", "Huge") + "</HealthData>", "MenstrualFlow record makes no sense"),
        (HEAD + RECORDS[-1].replace("degC", "K") + "</HealthData>", "unit 'K'"),
    ],
)
def test_apple_health_refusals(tmp_path, text, message):
    (tmp_path / "export.xml").write_text(text)
    with pytest.raises(InputError, match=message):
        MODEL.read(tmp_path / "export.xml")
