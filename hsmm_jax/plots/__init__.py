"""Pictures. Each function returns a Matplotlib `Figure`, and opens no window."""

from hsmm_jax.plots.chart import plot_log
from hsmm_jax.plots.laws import plot_emissions, plot_joint, plot_sojourns
from hsmm_jax.plots.structure import plot_trace, plot_transitions

__all__ = ["plot_emissions", "plot_joint", "plot_log", "plot_sojourns", "plot_trace", "plot_transitions"]
