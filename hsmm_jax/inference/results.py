"""A fitted model, with its verdict and its uncertainty."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from hsmm_jax.components.parameters import Scale
from hsmm_jax.inference.objective import Objective, Point
from latent_core.errors import InputError, NumericalError
from latent_core.progress import Status

if TYPE_CHECKING:
    from hsmm_jax.model import HSMM

MOST_ERRORS = 3000  # parameters for which standard errors are computed
_FLAT = 0.02  # twice what the default prior tells about a coordinate
_Z = float(special.ndtri(0.975))
_REASONS: dict[Status, str] = {
    "not finite": "the objective became NaN; try a stronger prior, fewer free parameters or a smaller learning rate",
    "objective fell": "the objective fell; try a smaller learning rate or another start",
    "stalled": "the objective stopped changing before its gradient vanished; try a larger learning rate, or EM",
    "iteration limit": "it reached the iteration limit; raise the limit, or fit the result again",
    "converged": "",
}


@dataclass(frozen=True, repr=False)
class Fit:
    """`model` is the best one found, whatever the `status`."""

    model: "HSMM"
    loglik: float
    status: Status
    trace: pd.Series  # the objective, which is the log-likelihood plus the log prior, after each pass over the data
    starts: pd.Series  # the objective after each start's trial run, if there were several
    n_parameters: int  # of one model
    n_days: int  # on which something was logged
    personal: pd.DataFrame | None  # of personal models: each subject's status, log-likelihood and parameters
    _objective: Objective = field(compare=False)
    _point: Point = field(compare=False)
    # If the states were drawn beforehand and taken as known. Their uncertainty is then not in the likelihood.
    drawn_states: pd.DataFrame | None = field(default=None, compare=False)

    @classmethod
    def at(
        cls, objective: Objective, point: Point, statuses: np.ndarray, trace: list[float], starts: pd.Series
    ) -> "Fit":
        model, logs, personal = objective.model_at(point.position), objective.logs, None
        models = objective.subjects if objective.choices.personal else [0]
        if objective.choices.personal:
            verdicts = {
                logs.panel.subject: logs.panel.subjects[models],
                "status": statuses[models],
                "loglik": point.loglik[models],
            }
            personal = pd.concat(
                [pd.DataFrame(verdicts), pd.DataFrame(map(model.personal.get, np.array(logs.subject_names)[models]))],
                axis=1,
            )
        columns = [column for name in logs.variables for column in model.emissions[name].names(name)]
        logged = logs.any_seen(columns)
        return cls(
            model,
            float(point.loglik[models].sum()),
            next(status for status in _REASONS if status in statuses[models]),
            pd.Series(trace, name="objective").rename_axis("iteration"),
            starts,
            len(objective.coordinates),
            int(logged[np.isin(logs.codes, objective.subjects)].sum()),
            personal,
            objective,
            point,
        )

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def message(self) -> str:
        if self.converged:
            held = self._objective.held_by_prior(self._point.position)
            note = (
                f", but only the prior keeps {', '.join(held)} from collapsing; a state may have settled on one value"
            )
            return f"converged in {len(self.trace) - 1} iterations{note if held else ''}"
        if self.personal is None:
            return f"not converged: {_REASONS[self.status]}"
        count = (self.personal["status"] == self.status).sum()
        return f"not converged for {count} of {len(self.personal)} subjects: {_REASONS[self.status]}"

    @property
    def aic(self) -> float:
        return self._criterion(2.0)

    @property
    def bic(self) -> float:
        return self._criterion(np.log(max(self.n_days, 1)))

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """The free ones, with standard errors and 95% intervals. These take a pass over the data for each.

        They are NaN where the data say next to nothing, as at a probability of 0, if the fit did not converge,
        and if its states were drawn beforehand.
        """
        if self.drawn_states is None:
            self._require_likelihood("standard errors")
        layout, free = self._objective.layout, self._objective.coordinates.free
        scales = np.array([part.scale for part, _ in layout.parameters for _ in part.values.flat], object)[free]
        estimates = self._objective.values_at(self._point.position)[free, 0]
        errors = (
            self._standard_errors()
            if self.converged and free.any() and self.drawn_states is None
            else np.full(len(estimates), np.nan)
        )
        with np.errstate(all="ignore"):
            ends = [_interval(*row) for row in zip(scales, estimates, errors, strict=True)]
        table = pd.DataFrame({"estimate": estimates, "se": errors}, pd.Index(np.array(layout.names)[free], name="name"))
        table[["lower", "upper"]] = np.reshape(ends, (-1, 2))
        return table

    def summary(self) -> str:
        """The verdict, the sojourn laws and, for a pooled model, `parameters`."""
        tables = [self.model.describe_sojourns(), *([self.parameters] if self._is_likelihood else [])]
        return "\n\n".join([repr(self), *(table.to_string(float_format="{:.4g}".format) for table in tables)])

    def __repr__(self) -> str:
        subjects = len(self._objective.subjects)
        size = f"{self.n_parameters} parameters{'' if self.personal is None else ' each'}"
        criteria = f", AIC {self.aic:.2f}, BIC {self.bic:.2f}" if self._is_likelihood else ""
        return (
            f"HSMM fit to {subjects:,} subjects and {self.n_days:,} logged days, {self.message}\n"
            f"log-likelihood {self.loglik:.2f}, {size}{criteria}"
        )

    @property
    def _is_likelihood(self) -> bool:
        return self.personal is None and self._objective.is_likelihood and self.drawn_states is None

    def _require_likelihood(self, what: str) -> None:
        if not self._is_likelihood:
            raise InputError(f"{what} need a pooled fit of the likelihood itself; compare others on held-out logs")

    def _criterion(self, price: float) -> float:
        self._require_likelihood("AIC and BIC")
        return price * self.n_parameters - 2 * self.loglik

    def _standard_errors(self) -> np.ndarray:
        """From the observed information, by differences of the exact gradient, and the delta method."""
        if self.n_parameters > MOST_ERRORS:
            raise InputError(f"standard errors are computed for at most {MOST_ERRORS:,} parameters")
        objective, position = self._objective, self._point.position
        steps = np.diag(1e-4 / np.sqrt(self._point.information[:, 0] + 1))
        gradient = objective(position).gradient
        information = (
            np.hstack([gradient - objective(position + step[:, None]).gradient for step in steps]) / steps.diagonal()
        )
        if not np.isfinite(information).all():
            raise NumericalError(
                "the likelihood cannot be computed near the estimates, so they have no standard errors"
            )
        # What counts as flat is measured in the fitted spreads, since the start's may have been far off.
        fitted, named = self.model.layout(), objective.coordinates.table["name"].to_numpy()
        units = pd.Series(fitted.by_name("unit"), fitted.names)[
            objective.layout.names
        ].to_numpy() / objective.layout.by_name("unit")
        sizes, axes = np.linalg.eigh((information + information.T) / 2 * np.outer(units[named], units[named]))
        axes *= units[named, None]
        up, down = (objective.values_at(position + 1e-6 * sign * axes)[objective.coordinates.free] for sign in (1, -1))
        variances = ((up - down) / 2e-6) ** 2 / np.maximum(abs(sizes), 1e-12)
        known, total = variances[:, sizes > _FLAT].sum(1), variances.sum(1)
        return np.where(known > total / 2, np.sqrt(total), np.nan)


def _interval(scale: Scale, estimate: float, error: float) -> np.ndarray:
    """Symmetric on the scale of the link, so that it respects the constraint."""
    reach = np.array([-_Z, _Z]) * error
    if scale.is_probability:
        return special.expit(special.logit(estimate) + reach / (estimate * (1 - estimate)))
    if scale is Scale.CORRELATION:
        return np.tanh(np.arctanh(estimate) + reach / (1 - estimate**2))
    return estimate * np.exp(reach / estimate) if scale is Scale.POSITIVE else estimate + reach
