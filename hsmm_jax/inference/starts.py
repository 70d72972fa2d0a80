"""Starting values from the data: a model whose states are all alike, and clusters of days that tell them apart."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hsmm_jax.components import emissions, sojourns
from hsmm_jax.components.emissions import Categorical, Emission
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.logs import Logs
from hsmm_jax.specification import Specification
from latent_core import cells
from latent_core.documents import as_names
from latent_core.errors import InputError, require_one_of
from latent_core.panel import Panel

MOST_LEVELS = 50
_FEW_VALUES = 10
_CLUSTERED_DAYS = 20_000

Variables = Sequence[str] | Mapping[str, str | None]


def alike_states(panel: Panel, states: Sequence[str], variables: Variables | None) -> dict[str, Any]:
    """A model's arguments, but for missingness. `variables` may map a column to its family's name."""
    if variables is None:
        reserved = {panel.subject.casefold(), panel.time.casefold(), "day", "date", "state", "true_state", ""}
        variables = [name for name in panel.headers if name.casefold() not in reserved]
    families = variables if isinstance(variables, Mapping) else dict.fromkeys(as_names(variables))
    mean = float(np.clip(np.median(panel.lengths) / 10, 2, 20))
    return {
        "initial": dict.fromkeys(states, 1 / len(states)),
        "transitions": {state: {to: 1 / (len(states) - 1) for to in states if to != state} for state in states},
        "sojourns": dict.fromkeys(states, sojourns.NegativeBinomial(mean - 1, 2.0)),
        "emissions": {name: _overall_law(panel, name, family, states) for name, family in families.items()},
    }


def overall_missingness(columns: Mapping[str, np.ndarray]) -> Missingness:
    """The same in every state. Half a count keeps every pattern possible."""
    unseen = np.isnan(list(columns.values()))
    logged = unseen[:, ~unseen.all(0)]
    skipped = (logged.sum(1) + 0.5) / (logged.shape[1] + 1)
    # With one variable, a skipped entry is a silent day, and the data cannot tell the two apart.
    q = dict(zip(columns, skipped.tolist(), strict=True)) if len(columns) > 1 else {}
    return Missingness(float((unseen.all(0).sum() + 0.5) / (unseen.shape[1] + 1)), q)


def _overall_law(panel: Panel, name: str, family: str | None, states: Sequence[str]) -> Emission:
    column = panel.column(name)
    if family == "categorical" or (family is None and not cells.holds_numbers(column)):
        levels = cells.find_levels(column)
        if not 1 < len(levels) <= MOST_LEVELS:
            raise InputError(
                f"column '{name}' has {len(levels)} levels, not 2 to {MOST_LEVELS}; name the variables to use"
            )
        counts = pd.Series(panel.levels(name, levels)).value_counts(normalize=True).sort_index()
        return Categorical(levels, dict.fromkeys(states, counts.tolist()))
    values = panel.numbers(name)
    values = values[~np.isnan(values)]
    if len(distinct := np.unique(values)) < 2:
        raise InputError(f"column '{name}' never varies; name the variables to use")
    mean, sd, is_whole = float(values.mean()), float(values.std()), (distinct == distinct.round()).all()
    if family is None and distinct.tolist() == [0, 1]:
        family = "bernoulli"
    elif family is None and len(distinct) <= _FEW_VALUES < len(values) / 5:  # Ratings follow no law for numbers.
        return _overall_law(panel, name, "categorical", states)
    elif family is None and is_whole and 0 <= distinct[0] <= 1 and sd**2 > mean:
        family = "negative_binomial"
    share, rate = float(np.clip(mean, 0.01, 0.99)), max(mean, 0.01)
    laws = {
        "normal": emissions.Normal(mean, sd),
        "student_t": emissions.StudentT(mean, sd, 5.0),
        "beta": emissions.Beta(share, 2.0),
        "bernoulli": emissions.Bernoulli(share),
        "poisson": emissions.Poisson(rate),
        "negative_binomial": emissions.NegativeBinomial(rate, 1.0),
    }
    require_one_of(f"family for '{name}':", family or "normal", ["categorical", *laws])
    return laws[family or "normal"]


def cluster_days(model: Specification, logs: Logs, width: int, rng: np.random.Generator) -> np.ndarray:
    """A state for each day, by k-means on the logs averaged over `width` days."""
    from scipy.cluster.vq import kmeans2, vq

    features = []
    for name in logs.variables:
        law = model.emissions[name]
        for values in map(logs.columns.__getitem__, law.names(name)):
            if isinstance(law, Categorical):
                features += [np.where(np.isnan(values), np.nan, values == level) for level in range(len(law.levels))]
            else:
                features.append(pd.Series(values).rank().to_numpy() if rng.random() < 0.5 else values)
            if model.missingness is not None and rng.random() < 0.5:
                features.append(np.isnan(values))
    table = pd.DataFrame(np.transpose(features), dtype=float)
    table = (
        ((table - table.mean()) / table.std()).rolling(width, min_periods=1, center=True).mean().fillna(0.0).to_numpy()
    )
    sample = table[rng.choice(len(table), _CLUSTERED_DAYS)] + rng.normal(0, 1e-6, (_CLUSTERED_DAYS, table.shape[1]))
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is only a poor start.
        centres, _ = kmeans2(sample, len(model.states), minit="++", seed=rng)
    return vq(table, centres)[0].astype(float)
