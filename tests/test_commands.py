"""The installed programs, run as a user would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hsmm_jax import load_model, reproductive, save_model
from mrss_jax import load_fit
from mrss_jax.examples import PAPER_PARAMETERS
from tests.hsmm.models import CHAIN_H, MIXED, seen
from tests.mrss.test_fit import AR1, grid

ROOT = Path(__file__).parents[1]
MODEL_FILE = ROOT / "experiments/mrss/model.toml"


def run(program, *arguments, status=0, **options):
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("package", ["hsmm_jax", "mrss_jax"])
def test_imports_are_light_and_change_no_setting(package):
    code = (
        f"import sys, {package}.cli; assert not {{'jax', 'pandas', 'numpy'}} & set(sys.modules);"
        f"import jax; before = jax.config.values; from {package} import *; assert jax.config.values == before"
    )
    run("python", "-c", code)
    assert "demo" in run(package.replace("_", "-"), "--help").stdout


def test_hsmm_demo_label_and_score(tmp_path):
    run("hsmm-jax", "demo", "--out", tmp_path)
    assert (tmp_path / "simulated_user.png").read_bytes().startswith(b"\x89PNG")
    logs, source = pd.read_csv(tmp_path / "simulated_logs.csv"), tmp_path / "simulated_logs.csv"

    run("hsmm-jax", "label", source, "--out", tmp_path / "labels.parquet", "--path", "viterbi")
    labels = pd.read_parquet(tmp_path / "labels.parquet")
    assert list(labels) == ["user", "day", "state", "probability"]
    assert (labels["state"] == logs["true_state"]).mean() > 0.9

    (tmp_path / "spans.csv").write_text("user,start,end\n1,100,\n")
    for command in "events", "cycles", "forecast", "users":
        run("hsmm-jax", command, source, "--exclude", tmp_path / "spans.csv", "--out", tmp_path / f"{command}.csv")
    events, cycles, forecast, users = (
        pd.read_csv(tmp_path / f"{name}.csv") for name in ("events", "cycles", "forecast", "users")
    )
    assert max(events["day"][events["user"] == 1].max(), cycles["last"][cycles["user"] == 1].max()) == 99
    assert list(forecast)[:5] == ["user", "next_period", "lower", "upper", "p_pregnant"]
    assert (forecast["lower"] > 730).tolist() == [False] + [True] * 23  # The first user's last day is excluded.
    assert not users["poor_fit"].any()

    run("hsmm-jax", "score", source, "--out", tmp_path / "new/scores.tsv")
    scores = pd.read_csv(tmp_path / "new/scores.tsv", sep="\t")
    assert list(scores) == ["user", "loglik"]
    assert_allclose(scores, reproductive.model().score(logs), rtol=1e-12)
    assert (Path(os.environ["PHENOSTATE_CACHE"]) / "compiled").stat().st_mode & 0o077 == 0


def test_failed_subjects_are_listed_and_the_rest_written(tmp_path):
    save_model(CHAIN_H, tmp_path / "model.json")
    command = "hsmm-jax", "label", "logs.csv", "--model", "model.json", "--out", "out.csv"
    seen(good="AB", bad="AAAA").to_csv(tmp_path / "logs.csv")
    assert "user 'bad'" in run(*command, status=1, cwd=tmp_path).stderr
    assert pd.read_csv(tmp_path / "out.csv")["state"].tolist() == ["A", "B"]
    assert pd.read_csv(tmp_path / "out.csv.failures.csv")["user"].tolist() == ["bad"]
    seen(good="AB").to_csv(tmp_path / "logs.csv")
    run(*command, cwd=tmp_path)
    assert not (tmp_path / "out.csv.failures.csv").exists()


def test_hsmm_simulate_fit_and_label(tmp_path):
    save_model(MIXED, tmp_path / "true.json")

    def hsmm(command, status=0):
        return run("hsmm-jax", *command.split(), status=status, cwd=tmp_path)

    hsmm("simulate --model true.json --users 16 --days 120 --seed 1 --out logs.csv")
    logs = pd.read_csv(tmp_path / "logs.csv")
    known = logs.rename(columns={"true_state": "state"}).iloc[::10]
    known.to_csv(tmp_path / "known.csv")
    fit = "fit logs.csv --model true.json --labels known.csv --trust 0.9 --fixed sojourns --out fit.json"
    assert "converged" in hsmm(f"{fit} --parameters estimates.csv").stdout
    table, fitted = pd.read_csv(tmp_path / "estimates.csv", index_col="name"), load_model(tmp_path / "fit.json")
    assert fitted.sojourns == MIXED.sojourns
    assert_allclose(table["estimate"], fitted.parameters[table.index])
    assert (abs(table["estimate"] - MIXED.parameters[table.index]) < 4 * table["se"]).filter(like="emissions").all()

    hsmm("sample logs.csv --model fit.json --free emissions.fever.mean --out bayes --probabilities chances.csv")
    drawn = pd.read_csv(tmp_path / "bayes/parameters.csv", index_col="name")
    assert (abs(drawn["estimate"] - MIXED.parameters[drawn.index]) < 4 * drawn["se"]).all()
    assert_allclose(pd.read_csv(tmp_path / "chances.csv")[list(MIXED.states)].sum(axis=1), 1)

    assert "iteration limit" in hsmm(f"{fit} --max-iterations 1 --personal", status=1).stderr
    assert len(load_model(tmp_path / "fit.json").personal) == 16
    hsmm("label logs.csv --model fit.json --labels known.csv --out labels.csv")
    assert pd.read_csv(tmp_path / "labels.csv")["state"][known.index].equals(known["state"])

    hsmm("fit logs.csv --states 2 --variable fever=normal --starts 2 --out found.json")
    assert max(load_model(tmp_path / "found.json").emissions["fever"].mean.values()) == pytest.approx(2, abs=0.25)


def test_mrss_demo_and_fit(tmp_path):
    run("mrss-jax", "demo", "--out", tmp_path)
    assert (tmp_path / "simulated_states.png").read_bytes().startswith(b"\x89PNG")
    command = "mrss-jax", "fit", tmp_path / "simulated_data.csv", "--model", MODEL_FILE, "--out", tmp_path / "fit"
    assert "y2~a:treatment" in run(*command).stdout
    summary, table = (
        json.loads((tmp_path / "fit/summary.json").read_text()),
        pd.read_csv(tmp_path / "fit/parameters.csv"),
    )
    assert (summary["converged"], summary["likelihood"], summary["n_parameters"]) == (True, "sampled", 20)
    assert summary["aic"] == 40 - 2 * summary["loglik"] == load_fit(tmp_path / "fit/fit.json").aic
    assert list(table)[:5] == ["name", "estimate", "se", "lower", "upper"]
    free = table.set_index("name").loc[list(PAPER_PARAMETERS)]
    assert (abs(free["estimate"] - pd.Series(PAPER_PARAMETERS)) < 3.5 * free["se"]).all()

    def table_of(name, *options):
        run(
            "mrss-jax",
            name,
            tmp_path / "simulated_data.csv",
            "--fit",
            tmp_path / "fit",
            "--out",
            tmp_path / "out.csv",
            *options,
        )
        return pd.read_csv(tmp_path / "out.csv")

    data = pd.read_csv(tmp_path / "simulated_data.csv")
    assert table_of("states", "--filtered")["health"].corr(data["true_health"]) > 0.8
    assert (
        0.92
        < table_of("forecast", "--one-step").query("outcome == 'y3'").eval("lower < observed < upper").mean()
        < 0.98
    )
    effect = table_of("effects", "--overall", "--draws", "100").set_index("outcome").loc["y3"]
    assert abs(effect["effect"] + data["true_treatment"].mean()) < 3 * effect["sd"]
    assert table_of("simulate")["y3"].corr(data["y3"]) > 0.4
    assert table_of("residuals", "--plot", tmp_path / "residuals.pdf")["residual"].std() == pytest.approx(1, abs=0.05)
    assert (tmp_path / "residuals.pdf").read_bytes().startswith(b"%PDF")

    assert "iteration limit" in run(*command, "--likelihood", "laplace", "--max-iterations", "2", status=1).stderr
    assert json.loads((tmp_path / "fit/summary.json").read_text())["converged"] is False


def test_mrss_simulate_compare_test_and_forecast(tmp_path):
    def mrss(command):
        run("mrss-jax", *command.split(), "--out", "out.csv", cwd=tmp_path)
        return pd.read_csv(tmp_path / "out.csv")

    model = 'states = ["s"]\noutcomes.y = { family = "gaussian", formula = "s" }\n'
    (tmp_path / "model.toml").write_text(model)
    fixed = "".join(f'"{name}" = {value}\n' for name, value in (AR1 | {"y~s": 1}).items())
    (tmp_path / "true.toml").write_text(f"{model}[fixed]\n{fixed}")
    grid().to_csv(tmp_path / "design.csv")
    mrss("simulate design.csv --model true.toml").to_csv(tmp_path / "data.csv")
    assert (
        "y~s is held at 1"
        in run("mrss-jax", "fit", "data.csv", "--model", "model.toml", "--out", "fit", cwd=tmp_path).stdout
    )

    both = mrss("compare data.csv --fit fit --model true.toml").iloc[1]
    assert (both["against"], both["df"], both["p_value"] > 0.01) == ("true.toml", 5, True)
    assert mrss("compare data.csv --model model.toml --states s=0,1")["aic"].diff()[1] < -100
    upper = mrss("intervals data.csv --fit fit --parameter noise[s,s]")["upper"][0]
    assert mrss(f"test data.csv --fit fit --null noise[s,s]={upper}")["p_value"][0] == pytest.approx(0.05, abs=1e-3)
    assert mrss("forecast data.csv --fit fit --ahead 2 --draws 3").shape[0] == 40 * 2 * 3

    run(
        "mrss-jax",
        "sample",
        "data.csv",
        "--model",
        "model.toml",
        "--out",
        "bayes",
        "--prior",
        "y~Intercept=Normal(5, 0.01)",
        cwd=tmp_path,
    )
    table = pd.read_csv(tmp_path / "bayes/parameters.csv", index_col="name")
    assert table.loc["y~Intercept", "estimate"] == pytest.approx(5, abs=0.05)
    assert ((table["r_hat"] < 1.01) & (table["ess"] > 400)).all()
    assert (tmp_path / "bayes/posterior.nc").read_bytes().startswith(b"\x89HDF")
    assert mrss("states data.csv --fit bayes")["s"].mean() == pytest.approx(-4, abs=0.4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("hsmm-jax label logs.csv --out out.csv", "column 'bleeding', user 'ann', day 2: 'lots'"),
        ("hsmm-jax score logs.csv --out out.csv --subject id", "no column 'id'"),
        ("hsmm-jax label logs.csv --out ./logs.csv", "is an input"),
        ("hsmm-jax label logs.csv --out out.doc", "must end in"),
        ("hsmm-jax label absent.csv --out out.csv", "there is no file absent.csv"),
        ("mrss-jax fit logs.csv --model logs.csv --out fit", "not valid TOML"),
        ("mrss-jax compare logs.csv --model code.toml --out out.csv", "two or more"),
        ("mrss-jax states logs.csv --fit fit --out out.csv --plot out.doc", "must end in .png"),
        ("mrss-jax fit logs.csv --model code.toml --out fit", "not allowed in a formula"),
    ],
)
def test_a_refusal_is_one_message_and_writes_nothing(tmp_path, command, message):
    files = {
        "logs.csv": "user,day,bleeding\nann,1,none\nann,2,lots\n",
        "code.toml": """states = ["s"]\noutcomes.y = { family = "poisson", formula = "s + open('ran', 'w')" }""",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (line,) = run(*command.split(), status=2, cwd=tmp_path).stderr.splitlines()
    assert message in line
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")) if "```python" in path.read_text())],
)
def test_the_examples_in_the_docs_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    run("python", "-W", "error", "-c", "\n".join(examples), cwd=tmp_path)
