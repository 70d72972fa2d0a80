import io

import numpy as np
from numpy.testing import assert_allclose

from hsmm_jax import HSMM, Categorical, Normal, plots, sojourns

A, B = r"$\a$", r"$\b$"  # Read as mathematics, these could not be drawn.


def test_every_picture_shows_the_model_and_keeps_names_as_text():
    model = HSMM(
        initial={A: 1},
        transitions={A: {B: 1}, B: {A: 1}},
        sojourns={A: sojourns.Nonparametric([0.2, 0.3, 0.5]), B: sojourns.Uniform(max=2)},
        emissions={A: Categorical([A, "_b"], {A: [0.9, 0.1], B: [0.3, 0.7]}), B: Normal({A: 0, B: 2}, 1)},
    )
    logs = model.simulate(1, 60).assign(user=A)
    fit = model.with_joint_table(logs, bins=2).fit(logs)
    chart, laws, emissions, joint, graph, trace = figures = [
        plots.plot_log(model, logs),
        plots.plot_sojourns(model, fit.model),
        plots.plot_emissions(model),
        plots.plot_joint(fit.model),
        plots.plot_transitions(model),
        plots.plot_trace(fit),
    ]
    for figure in figures:
        figure.savefig(io.BytesIO(), format="png")
    assert_allclose(chart.axes[2].collections[0].get_array().T, model.state_probabilities(logs)[[A, B]])
    assert_allclose(laws.axes[0].patches[0].get_data().values, [0.2, 0.3, 0.5])
    assert_allclose([bar.get_width() for bar in emissions.axes[0].patches], [0.9, 0.3, 0.1, 0.7])
    assert_allclose(joint.axes[0].images[0].get_array().sum(), np.sum(fit.model.joint.probs[A][:-1]))
    assert [text.get_text() for text in graph.axes[0].texts] == [f"{A}\n2.3", f"{B}\n1.5"]
    assert_allclose(trace.axes[0].lines[0].get_ydata(), fit.trace)
