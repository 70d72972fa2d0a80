"""The 19-state model of the menstrual cycle and pregnancy, by Symul and Holmes, and the analyses that rest on it."""

from hsmm_jax.reproductive.analysis import cycles, events, fit, forecast, label, sample_paths, users
from hsmm_jax.reproductive.cohorts import simulate_cohort
from hsmm_jax.reproductive.exports import open_logs
from hsmm_jax.reproductive.states import meanings, model

__all__ = [
    "cycles",
    "events",
    "fit",
    "forecast",
    "label",
    "meanings",
    "model",
    "open_logs",
    "sample_paths",
    "simulate_cohort",
    "users",
]
