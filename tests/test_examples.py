"""The scripts in examples/, and the experiments' own parts."""

import pytest

from experiments.mrss import informative, mpower
from tests.test_commands import ROOT, run


def findings(name):
    """What follows the colon in each line that has one."""
    return [
        line.rpartition(": ")[2] for line in run("python", ROOT / "examples" / name).stdout.splitlines() if ": " in line
    ]


def test_the_network_learns_what_fever_alone_cannot_tell():
    alone, with_network = map(float, findings("neural_emissions.py"))
    assert alone < 0.8 < 0.9 < with_network


def test_the_hierarchy_finds_the_users_scales():
    spread, correlation = map(float, findings("personal_sojourns.py"))
    assert spread == pytest.approx(0.36, abs=0.15)
    assert correlation > 0.8


def test_arviz_chooses_two_states():
    assert findings("choose_states.py")[-1] == "health=2"


def test_the_motor_model_is_recovered():
    found = mpower.replicate("motor", 0, "laplace")
    assert found["converged"].all()
    assert found["z"].abs().max(skipna=False) < 4
    assert found["covered"].mean() > 0.85


def test_ignoring_informative_measurement_biases_the_mean():
    ignored, modelled = informative.replicate("measured", 0).eval("abs(bias) / se")
    assert ignored > 4 > 3 > modelled
