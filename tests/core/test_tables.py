import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from latent_core.batches import plan_batches
from latent_core.errors import InputError
from latent_core.files import read_table, write_table, writing
from latent_core.panel import Panel

CLEAN = "user,date,flow,temp\n007,2024-04-03,none,36.55\n7,2024-04-25,heavy,\nNA,2024-04-03,,-0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("none", "None").replace("heavy", " HEAVY ").replace("flow", " Flow"),
        CLEAN.replace("heavy,", "heavy,NA").replace(",,", ",.,"),
        CLEAN.replace("2024-04-03", "03/04/2024").replace("2024-04-25", "25/04/2024"),
        CLEAN.replace("2024-04-03", "4/3/24").replace("2024-04-25", "4/25/24"),
        CLEAN.replace("2024-04-03", "3 Apr 2024").replace("2024-04-25", "25 Apr 2024"),
        CLEAN.replace("2024-04-", "202404"),
        CLEAN.replace("\n7,", "\n\n,,,\n7,"),
        CLEAN.replace("\n", ",'tis\n", 2).replace("heavy,", "heavy,,girls'").replace("-0.5", "-0.5,"),
        "My export,,,\n,,,\n" + CLEAN,
        CLEAN.replace("-0.5", "\N{MINUS SIGN}0.5"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "logs [1].csv").write_bytes(text.encode())
    panel = Panel(tmp_path / "logs [1].csv", "user", "date")
    assert panel.subjects.tolist() == ["007", "7", "NA"]
    assert list(map(panel.show_time, panel.steps)) == ["2024-04-03", "2024-04-25", "2024-04-03"]
    assert_array_equal(panel.levels("flow", ["none", "heavy"]), [0, 1, np.nan])
    assert_array_equal(panel.numbers("temp"), [36.55, np.nan, -0.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,date,temp\na,03/04/2024,1\na,05/04/2024,1\n", "'03/04/2024' is ambiguous"),
        ("user,date,temp\na,2024-02-28,1\na,2024-02-30,1\n", "data row 2: '2024-02-30' is not a date"),
        ("user,date,temp\na,2024-02-28 08:00,1\n", "has a time of day"),
        ("user,date,temp\na,2024-02-28,1\na,,1\n", "data row 2: the time is missing"),
        ('user,date,temp\na,1,"1,234"\na,2,12\n', "'1,234' may hold a decimal or a thousands mark"),
        ("user,date,temp\na,1,1e999\n", "not a finite number"),
        ("user,date,temp,temp\na,1,1,2\n", "2 columns named 'temp'"),
        ("user,date,tmp\na,1,1\n", "no column 'temp'; its columns are user, date, tmp"),
        ("user,date,temp\n", "no rows"),
        ("", "is empty"),
        ("user,date,temp\na,24-03-01,1\na,24-03-02,1\n", "'24-03-01' is ambiguous"),
        ("user,date,temp\na,1,36.5\na,2,yes\n", "'yes' is not a number"),
        ("user,date\n" + "a,1\n" * 500 + "user,date,temp\nb,1,1\n", "as many cells in every line"),
        ("user,date,temp\nann,1,1\nAnn,2,1\n", "'ann' and 'Ann' differ only in case"),
    ],
)
def test_unclear_files_are_refused(tmp_path, text, message):
    (tmp_path / "logs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Panel(tmp_path / "logs.csv", "user", "date").numbers("temp")


@pytest.mark.parametrize("good_rows", [3, 30_000])
@pytest.mark.parametrize("ragged", ["a,1", "a,1,2,3"])
def test_a_ragged_row_is_never_dropped(tmp_path, good_rows, ragged):
    (tmp_path / "logs.csv").write_text("user,date,temp\n" + "a,1,2\n" * good_rows + ragged + "\na,1,2\n")
    with pytest.raises(InputError, match="as many cells in every line"):
        Panel(tmp_path / "logs.csv", "user", "date")


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.tsv.zst", "t.parquet"])
def test_tables_round_trip(tmp_path, name):
    users = ["007", "NA", "=1+1", "'=1+1", "-3", 'a,"b"\nc', "é"]
    table = pd.DataFrame(
        {"user": users, "date": pd.Timestamp("2024-03-01"), "x": np.random.default_rng(0).normal(size=7)}
    )
    write_table(table, tmp_path / name)
    found = read_table(tmp_path / name)
    assert found["user"].tolist() == users
    assert found["date"].astype(str).tolist() == ["2024-03-01"] * 7
    assert list(map(float, found["x"])) == table["x"].tolist()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_clocks_zones_and_named_indexes_are_written(tmp_path):
    times = pd.to_datetime(["2024-01-02 00:00", "2024-01-02 20:00"])
    table = pd.DataFrame({"t": times, "zoned": times.tz_localize("Europe/Berlin")}, pd.Index(["a", "b"], name="from"))
    write_table(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == table.to_csv()


def test_text_is_not_written_as_a_formula(tmp_path):
    write_table(pd.DataFrame({"@name": pd.Categorical(["=1+1", "-cmd", "-3"]), "x": -1.5}), tmp_path / "t.csv.gz")
    assert gzip.decompress((tmp_path / "t.csv.gz").read_bytes()) == b"'@name,x\n'=1+1,-1.5\n'-cmd,-1.5\n-3,-1.5\n"


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with writing(tmp_path / "t.csv") as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=60), st.sampled_from([0, 10**9]))
def test_batches_hold_every_row_once(lengths, price):
    values = np.arange(2.0 * sum(lengths)).reshape(-1, 2)
    batches, found = (
        plan_batches(np.array(lengths), cells=1000, most_lanes=16, shape_price=price),
        np.zeros_like(values),
    )
    for batch in batches:
        batch.unpack(batch.pack(values, np.nan), found)
    assert_array_equal(found, values)
    assert sorted(np.concatenate([batch.subjects for batch in batches])) == list(range(len(lengths)))
    assert not price or len({(batch.rows, len(batch.lengths)) for batch in batches}) == 1
