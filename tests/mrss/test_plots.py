"""The pictures show their tables' numbers, and users' names stay text."""

import io
from dataclasses import replace

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mrss_jax import InputError, plots
from mrss_jax.examples import paper_data, paper_model


@pytest.fixture(scope="module")
def fitted():
    data = paper_data()
    data = data.assign(
        subject=r"$\x " + data["subject"].astype(str) + "$",
        at=pd.Timestamp("2024-01-01") + pd.to_timedelta(data["t"], "h"),
    )
    return replace(paper_model(), time="at", step="hour").fit(data, likelihood="laplace"), data


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    return figure.axes


def test_courses_over_time(fitted):
    (fit, data), who = fitted, r"$\x 7$"
    for table, plot, column, line in [
        (fit.states(data), plots.plot_states, "health", 0),
        (fit.forecast(data), plots.plot_forecast, "mean", 0),
        (fit.effects(data, draws=20), plots.plot_effects, "effect", 1),
    ]:
        own = table[(table["subject"] == who) & (table.get("outcome", "y3") == "y3")]
        assert_allclose(drawn(plot(table, [who]))[-1].lines[line].get_ydata(), own[column])
    with pytest.raises(InputError, match="unknown subject 'nobody'"):
        plots.plot_effects(table, ["nobody"])


def test_intervals_and_residuals(fitted):
    fit, data = fitted
    loadings = drawn(plots.plot_loadings(fit))[1].collections[1].get_offsets()[:, 0]
    assert_allclose(loadings, fit.parameters["estimate"].filter(like="~health"))
    effects = fit.effects(data, by="x2", draws=20)
    assert_allclose(
        drawn(plots.plot_effects(effects))[0].collections[1].get_offsets()[:, 0],
        effects.query("outcome == 'y1'")["effect"],
    )
    residuals = fit.residuals(data)
    assert_allclose(
        drawn(plots.plot_residuals(residuals))[0].lines[1].get_ydata(),
        residuals.query("outcome == 'y1'")["residual"].sort_values(),
    )
