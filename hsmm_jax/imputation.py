"""What would have been logged: each state's law, weighted by the state's probability."""

import jax
import numpy as np
import pandas as pd

from hsmm_jax.components.emissions import Categorical
from hsmm_jax.decoding import Decoder
from hsmm_jax.specification import Specification

_DAYS_AT_ONCE = 4096


def imputed_columns(model: Specification, decoder: Decoder, probabilities: np.ndarray) -> pd.DataFrame:
    """A level comes with its probability, and a number with its standard deviation."""
    logs, codes, found = decoder.logs, decoder.logs.codes % decoder.working.shape[1], {}
    for name, term in zip(logs.variables, decoder.layout.observation.fill(decoder.working).terms, strict=False):
        emission, values = model.emissions[name], np.array([logs.columns[column] for column in term.columns])
        unseen = np.isnan(values)
        certainty = np.where(unseen, np.nan, float(isinstance(emission, Categorical)))
        wanted = np.flatnonzero(unseen.any(0) & ~np.isnan(sum(logs.columns[own] for own in term.covariates)))
        for days in np.split(wanted, range(_DAYS_AT_ONCE, len(wanted), _DAYS_AT_ONCE)) if len(wanted) else []:
            own = jax.tree.map(lambda part, days=days: part[..., codes[days]].swapaxes(-1, -2), term)
            parameters = own.parameters({column: logs.columns[column][days, None] for column in term.covariates})
            if isinstance(emission, Categorical):
                chances = (np.exp(parameters["probs"]) * probabilities[days]).sum(-1)
                guess, spread = chances.argmax(0), chances.max(0)
            else:
                means, variances = emission.moments(parameters, list(values[:, days, None]))
                weights = probabilities[days]
                guess = np.where(weights > 0, means * weights, 0.0).sum(-1)
                spread = np.sqrt(
                    np.where(weights > 0, (variances + (means - guess[..., None]) ** 2) * weights, 0.0).sum(-1).clip(0)
                )
            values[:, days] = np.where(unseen[:, days], guess, values[:, days])
            certainty[:, days] = np.where(unseen[:, days], spread, certainty[:, days])
        for column, filled, sure, gap in zip(term.columns, values, certainty, unseen, strict=True):
            found[column] = emission.decode(filled)
            found[f"{column}_{'probability' if isinstance(emission, Categorical) else 'sd'}"] = sure
            found[f"{column}_imputed"] = gap & ~np.isnan(filled)
    return pd.DataFrame(found)
