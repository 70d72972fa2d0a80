"""What a model is made of, and the checks that it is a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

import jax
import numpy as np
import pandas as pd

from hsmm_jax.components.by_state import each_state, shares
from hsmm_jax.components.dynamics import Dynamics, group_sojourns
from hsmm_jax.components.emissions import Arrays, Emission
from hsmm_jax.components.joint import JointTable
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.components.observation import LabelRule, Observation, Term
from hsmm_jax.components.parameters import Parameter, Scale
from hsmm_jax.components.sojourns import Absorbing, Sojourn
from hsmm_jax.kernels import Chain
from hsmm_jax.kernels.routes import sparse_pairs
from hsmm_jax.layout import Layout
from latent_core.cells import as_text
from latent_core.documents import as_mapping, as_number, as_plain
from latent_core.errors import InputError, naming, require_one_of

if TYPE_CHECKING:
    from hsmm_jax.logs import Preparation

Part = TypeVar("Part")
Start = Literal["fresh", "equilibrium"]
MOST_STATES = 500


@dataclass(frozen=True, kw_only=True, repr=False)
class Specification:
    """The states are the keys of `sojourns`, in that order.

    `initial` and the rows of `transitions` may leave out states that have probability 0. Without
    `missingness`, a value that was not logged says nothing about the state. With an "equilibrium"
    `start`, a log begins somewhere within its first sojourn. `personal` holds, by subject and then
    by name, the parameters in which subjects differ from the rest of the model.
    """

    initial: Mapping[str, float]
    transitions: Mapping[str, Mapping[str, float]]
    sojourns: Mapping[str, Sojourn]
    emissions: Mapping[str, Emission]
    missingness: Missingness | None = None
    start: Start = "fresh"
    joint: JointTable | None = None
    personal: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    preparation: "Preparation | None" = None

    def __post_init__(self) -> None:
        for name in "initial", "transitions":
            object.__setattr__(self, name, as_plain(getattr(self, name)))
        layout = self.layout()
        with naming("personal"):
            if as_mapping(self.personal, "it"):
                self.working(layout, self.personal)

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(self.sojourns)

    @property
    def parameters(self) -> pd.Series:
        """Every number by its name, which is the way to it through the constructor."""
        layout = self.layout()
        return pd.Series(layout.values, pd.Index(layout.names, name="name"), name="value")

    @cached_property
    def chain(self) -> Chain:
        """For `hsmm_jax.kernels`. An equilibrium start doubles the states: the second half are first sojourns."""
        layout = self.layout()
        # Without its routes, it stays right whatever a user makes of its transitions.
        return jax.tree.map(lambda law: law[..., 0], replace(layout.dynamics.fill(layout.working).chain(), routes=None))

    def with_parameters(self, values: Mapping[str, float] | pd.Series) -> Self:
        """A copy with some of `parameters` changed."""
        parameters = self.parameters
        for name, value in values.items():
            require_one_of("parameter", name, parameters.index)
            parameters[name] = as_number(value, str(name))
        return replace(self, **self.layout().changes(self, parameters.to_numpy()))

    def for_subject(self, subject: object) -> Self:
        """One subject's personal model, as an ordinary one."""
        require_one_of("subject with a personal model", as_text(subject), self.personal)
        return replace(self, personal={}).with_parameters(self.personal[as_text(subject)])

    def layout(
        self,
        variables: Iterable[str] | None = None,
        label_rule: LabelRule | None = None,
        longest: Mapping[str, int] | None = None,
        excludes: bool = False,
    ) -> Layout:
        """The arrays for some of the variables or all. `longest` overrides some states' longest sojourns."""
        dynamics = self._dynamics if longest is None else self._checked_dynamics(longest)
        return Layout(dynamics, Observation(self.terms(variables), label_rule, excludes))

    def working(self, layout: Layout, subjects: Iterable[object]) -> np.ndarray:
        """[entry, subject], or [entry, 1] if all subjects share the model."""
        if not self.personal:
            return layout.working
        rows = [as_mapping(self.personal.get(as_text(subject), {}), "each subject's entry") for subject in subjects]
        table, known = pd.DataFrame(rows, index=range(len(rows))), self.parameters.index
        for name in table.columns:
            if name not in known:
                require_one_of("parameter", name, known)
            if table[name].dtype.kind not in "if":
                raise InputError(f"{name} must be a number")
        values = table.reindex(columns=layout.names).to_numpy(float).T
        return layout.to_working(np.where(np.isnan(values), layout.values[:, None], values))

    def terms(self, variables: Iterable[str] | None = None) -> list[Term]:
        """One for each variable, then for the missingness, then for the joint table."""
        if not as_mapping(self.emissions, "emissions"):
            raise InputError("emissions must describe at least one variable")
        every = {}
        for name, emission in self.emissions.items():
            with naming(f"variable '{name}'"):
                every[name] = _instance(emission, Emission).term(name, self.states)
        terms = [every[name] for name in (every if variables is None else variables)]
        known, used = ([name for term in some for name in term.columns] for some in (every.values(), terms))
        if self.missingness is not None:
            with naming("missingness"):
                terms.append(_instance(self.missingness, Missingness).term(self.states, used, known))
        covariates = dict.fromkeys(name for term in terms for name in term.covariates)
        if (twice := pd.Index([*known, *covariates])).has_duplicates:
            raise InputError(f"column '{twice[twice.duplicated()][0]}' is used twice; a variable cannot be a covariate")
        if self.joint is not None:
            with naming("the joint table"):
                terms.append(
                    _instance(self.joint, JointTable).term(self.states, self.independent_chances(self.joint, terms))
                )
        return terms

    def independent_chances(self, joint: JointTable, terms: list[Term]) -> np.ndarray:
        """Of the table's cells, [cell, state], from the terms of the variables and of the missingness."""
        if self.missingness is None or terms[-1].covariates:
            raise InputError("it needs a missingness model without covariates")
        if len(terms) <= len(self.emissions):
            raise InputError(f"it needs a column for every variable: {', '.join(self.emissions)}")
        return joint.independent_chances(self.emissions, [_as_given(term) for term in terms])

    @cached_property
    def _dynamics(self) -> Dynamics:
        return self._checked_dynamics({})

    def _checked_dynamics(self, longest: Mapping[str, int]) -> Dynamics:
        states = tuple(as_mapping(self.sojourns, "sojourns"))
        if not 2 <= len(states) <= MOST_STATES:
            raise InputError(f"sojourns must describe at least two states, and at most {MOST_STATES}")
        if "excluded" in map(str.casefold, states):
            raise InputError("no state may be named 'excluded', which labels the days of an excluded span")
        require_one_of("start", self.start, get_args(Start))

        def law(chances: object, what: str) -> np.ndarray:
            return shares(each_state(chances, states, what, absent=0.0), what)

        stays = {state: {state: 1} for state, sojourn in self.sojourns.items() if isinstance(sojourn, Absorbing)}
        given = each_state(stays | as_mapping(self.transitions, "transitions"), states, "transitions")
        rows = []
        for index, (state, chances) in enumerate(zip(states, given, strict=True)):
            with naming(f"the sojourn of state '{state}'"):
                _instance(self.sojourns[state], Sojourn).log_pmf()
            with naming(f"state '{state}'"):
                rows.append(
                    law(stays[state] if state in stays and not chances else chances, "the transition probabilities")
                )
                if state in stays and np.count_nonzero(rows[-1]) > bool(rows[-1][index]):
                    raise InputError("it is absorbing, so it has no transition to another state")
                if state not in stays and rows[-1][index]:
                    raise InputError(
                        "it has a transition to itself, but its sojourn law already says how long it lasts; "
                        "if it is never left, give it sojourns.Absorbing()"
                    )
        initial = law(self.initial, "the initial probabilities")[:, None]
        return Dynamics(
            Parameter(("initial",), [""], initial, Scale.SHARES, states, counted=True),
            Parameter(("transitions", None), states, np.transpose(rows), Scale.SHARES, states, counted=True),
            group_sojourns(self.sojourns, longest),
            self.start == "equilibrium",
            sparse_pairs(np.array(rows) > 0),
        )


def _as_given(term: Term) -> Arrays:
    filled = jax.tree.map(lambda part: part.working() if isinstance(part, Parameter) else part, term)
    return filled.parameters(dict.fromkeys(term.covariates, 0.0))


def _instance(value: Any, kind: type[Part]) -> Part:
    if not isinstance(value, kind):
        raise InputError(f"expected a kind of {kind.__module__}.{kind.__name__}, but got {value!r}")
    return value
