"""Weak priors on the scale of the data, so that a change of units changes nothing."""

from functools import partial

import numpy as np
from numpyro.distributions import LKJCholesky

from latent_core.bayes.priors import Default, Priors, choose_sites
from latent_core.bayes.space import Site, Space
from latent_core.errors import InputError
from mrss_jax.components.entries import Entry
from mrss_jax.components.parameters import ParameterTable
from mrss_jax.inference.start import Start, starting_values, working_values
from mrss_jax.study import Study

WIDTH = 5.0  # of a prior, in the data's own spreads
_COVARIANCES = {"correlation": "covariance", "noise_correlation": "noise", "initial_correlation": "initial_covariance"}


def parameter_space(study: Study, values: np.ndarray, priors: Priors | None) -> tuple[Space, set[int]]:
    """And the parameters whose priors were given."""
    table, start, joint = study.parameters, starting_values(study), []
    covariances: dict[int, tuple[int, int]] = {}
    for block in table.covariance_blocks:
        pairs = [
            (i, j)
            for i, j in zip(*np.tril_indices(len(block), -1), strict=True)
            if block[i, j] >= 0 and table.free[block[i, j]]
        ]
        new = {
            int(block[i, j]): (int(block[i, i]), int(block[j, j])) for i, j in pairs if block[i, j] not in covariances
        }
        if len(block) > 2 and len(new) == len(block) * (len(block) - 1) // 2:
            joint.append(Site(LKJCholesky(len(block), 2.0), 1.0, 1.0, tuple(new), "correlations"))
        covariances |= new
    taken = {position for site in joint for position in site.positions}
    signals = [working_values(study, index) for index in range(len(study.outcomes))]
    singles = [
        Default(position, *_default(study, start, signals, entry, values[position]))
        for position, entry in enumerate(table.entries)
        if table.free[position] and position not in taken
    ]
    sites, given = choose_sites(singles, joint, priors, partial(_positions, table))
    return Space(values, tuple(sites), tuple((own, *pair) for own, pair in covariances.items())), given


def _positions(table: ParameterTable, name: str) -> list[int]:
    kind, bracket, rest = name.strip().partition("[")
    own = _COVARIANCES.get(kind, kind) + bracket + rest
    if table.is_covariance(own) != (kind in _COVARIANCES):
        listed = ", ".join(f"{kind}[a,b]" for kind in _COVARIANCES)
        raise InputError(f"a prior cannot be on {name}; a covariance has it on its {listed}")
    return table.free_positions(own)


def _default(
    study: Study, start: Start, signals: list[np.ndarray], entry: Entry, value: float
) -> tuple[str, float, float, float]:
    sd, first = start.state_sd, entry.index[0]
    if entry.is_symmetric and not entry.is_variance:
        return "interval", -1, 1, 1
    if entry.is_variance:
        is_outcomes = entry.array in ("variances", "widths")
        own = (
            sd[first]
            if not is_outcomes
            else start.signal_sd[first]
            if study.outcomes[first].family.is_gaussian
            else 0.4
        )
        return "variance", 0, WIDTH * max(own, np.sqrt(value)), 1
    if entry.array == "transition":
        is_settled = study.model.start_of(study.model.states[first]) == "stationary" and first == entry.index[1]
        ratio = sd[first] / sd[entry.index[1]]
        return ("interval", -1, 1, 1) if is_settled else ("real", 0, ratio, ratio)
    if entry.array in ("drift", "initial_mean"):
        return "real", 0, WIDTH * (sd[first] + abs(start.state_mean[first])), sd[first]

    seen = ~np.isnan(study.values[:, first])
    signal, column = signals[first][seen], study.regressor(entry)[seen]
    spread, size = max(np.std(signal), start.signal_sd[first]), np.sqrt(np.mean(column**2)) or 1.0
    if entry.array == "loadings":
        unit = spread / size / sd[entry.index[1]]
        return "real", 0, WIDTH * unit, unit
    if len(np.unique(column[column != 0])) != 1:
        return "real", 0, WIDTH * spread / (np.std(column) or size), start.signal_sd[first] / size
    # An intercept, or a category's level, also has to offset covariates that lie far from 0.
    others = [own.values[seen] for own in study.columns[first] if own.state is None and np.ptp(own.values[seen])]
    reach = spread * (1 + sum(abs(own.mean()) / own.std() for own in others)) + abs(signal.mean())
    return "real", 0, WIDTH * reach / abs(column).max(), start.signal_sd[first] / size
