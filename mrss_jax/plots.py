"""Pictures of fitted states."""

from matplotlib import rc_context
from matplotlib.figure import Figure

from latent_core.errors import InputError
from latent_core.panel import Table
from mrss_jax.results import Fit

MOST_SUBJECTS = 8


@rc_context({"text.parse_math": False, "font.size": 9})
def plot_states(fit: Fit, data: Table) -> Figure:
    """Each state's posterior mode over time, with a 95% band, for the few subjects in `data`."""
    model, subjects = fit.model, fit.states(data).groupby(fit.model.subject, sort=False)
    if len(subjects) > MOST_SUBJECTS:
        raise InputError(f"plot at most {MOST_SUBJECTS} subjects at a time; the table has {len(subjects)}")
    figure = Figure((1 + 3.3 * len(subjects), 0.8 + 2 * len(model.states)), dpi=120, layout="constrained")
    grid = figure.subplots(len(model.states), len(subjects), sharex="col", sharey="row", squeeze=False)
    for column, (name, rows) in zip(grid.T, subjects, strict=True):
        column[0].set_title(f"{model.subject} {name}")
        column[-1].set_xlabel(model.time)
        for axes, state in zip(column, model.states, strict=True):
            times, mode, margin = rows[model.time], rows[state], 1.96 * rows[f"{state}_sd"]
            axes.plot(times, mode, ".-", color="#0072b2", label="posterior mode")
            axes.fill_between(
                times, mode - margin, mode + margin, color="#0072b2", alpha=0.2, linewidth=0, label="95% band"
            )
    for axes, state in zip(grid[:, 0], model.states, strict=True):
        axes.set_ylabel(state)
    grid[0, -1].legend()
    return figure
