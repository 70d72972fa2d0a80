"""A model's description, checked as far as it can be without data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from latent_core.cells import as_text, level_key
from latent_core.clock import Clock
from latent_core.documents import as_mapping, as_names, as_number, as_plain, build
from latent_core.errors import InputError, naming, require_one_of
from mrss_jax.components.formulas import Term, parse_formula
from mrss_jax.components.names import spelling
from mrss_jax.kernels.families import FAMILIES, Family

Matrix = Literal["diagonal", "full"]
Initial = Literal["estimated", "stationary", "diffuse"]


@dataclass(frozen=True)
class Outcome:
    name: str
    family: Family
    terms: tuple[Term, ...]
    sizes: str | None = None  # the column of trials or exposures
    levels: tuple[str, ...] | None = None  # of an ordinal outcome, from the lowest
    measures: tuple[str, ...] = ()  # It says whether any of these outcomes has a value.

    @property
    def uses(self) -> set[str]:
        """The columns that its law depends on."""
        columns = {factor.column for term in self.terms for factor in term.factors if factor.column != term.state}
        return columns | ({self.sizes} if self.sizes else set())


@dataclass(frozen=True, kw_only=True)
class Specification:
    subject: str = "subject"
    time: str = "time"
    step: str | float | None = None
    states: Sequence[str] = ()
    random_effects: Sequence[str] = ()
    outcomes: Mapping[str, Mapping[str, Any]]
    transition: Matrix = "diagonal"
    noise: Matrix = "diagonal"
    errors: Matrix = "diagonal"
    drift: bool = False
    initial: Initial | Mapping[str, Initial] = "estimated"
    group: str | None = None
    separate: Sequence[str] = ()
    fixed: Mapping[str, float] = field(default_factory=dict)
    parsed: tuple[Outcome, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for setting in "subject", "time", *(() if self.group is None else ("group",)):
            if not isinstance(getattr(self, setting), str):
                raise InputError(f"{setting} must be a column's name, but is {getattr(self, setting)!r}")
        for setting in "states", "random_effects", "separate":
            given = getattr(self, setting)
            if not isinstance(given, list | tuple) or len({own for own in given if isinstance(own, str)}) < len(given):
                raise InputError(f"{setting} must be a list of distinct names, but is {given!r}")
            object.__setattr__(self, setting, list(given))
        object.__setattr__(self, "states", list(dict.fromkeys([*self.states, *self.random_effects])))
        object.__setattr__(self, "fixed", as_mapping(as_plain(self.fixed), "fixed"))
        self._check_states()
        if self.step is not None:
            Clock.of(self.step)
        if bool(self.group) != bool(self.separate):
            raise InputError("group names a column and separate lists the parameters that differ by it; give both")
        for name, value in self.fixed.items():
            as_number(value, f"the fixed value of {name}")

        parsed = tuple(self._outcome(*entry) for entry in as_mapping(self.outcomes, "outcomes").items())
        if not parsed:
            raise InputError("a model needs an outcome")
        unseen = set(self.states) - {term.state for outcome in parsed for term in outcome.terms}
        feeding = {
            parts[-1] for parts in map(spelling, self.fixed) if parts[0] == "transition" and parts[1] != parts[-1]
        }
        if self.transition == "diagonal" and unseen - feeding:
            raise InputError(f"state '{min(unseen - feeding)}' is in no outcome's formula")
        object.__setattr__(self, "parsed", parsed)

    def settings(self) -> dict[str, Any]:
        """The words that build this model again."""
        return {setting.name: getattr(self, setting.name) for setting in fields(self) if setting.init}

    def held(self, *parts: str) -> float | None:
        """The value at which `fixed` holds a parameter such as ("noise", "a", "b") for everyone."""
        wanted = spelling(f"{parts[0]}[{','.join(parts[1:])}]")
        return next((value for name, value in self.fixed.items() if spelling(name) == wanted), None)

    def start_of(self, state: str) -> Initial:
        """A random effect has a variance of its own, and a constant state has no equilibrium to settle in."""
        kind = self.initial if isinstance(self.initial, str) else self.initial.get(state, "estimated")
        is_constant = (self.held("transition", state, state), self.held("noise", state, state)) == (1, 0)
        is_known = self.held("initial_variance", state) is not None
        if state in self.random_effects or (is_constant if kind == "stationary" else is_known):
            return "estimated"
        return kind

    @property
    def is_gaussian(self) -> bool:
        return all(outcome.family.is_gaussian for outcome in self.parsed)

    def _check_states(self) -> None:
        for state in self.states:
            if not state.isidentifier() or state in (self.subject, self.time, self.group):
                raise InputError(f"state '{state}' needs a one-word name that is not the subject's, time's or group's")
        for setting in "transition", "noise", "errors":
            require_one_of(setting, getattr(self, setting), get_args(Matrix))
        by_state = {} if isinstance(self.initial, str) else as_mapping(self.initial, "initial")
        for state in by_state:
            require_one_of("state in initial:", state, self.states)
        for kind in [self.initial] if isinstance(self.initial, str) else by_state.values():
            require_one_of("initial", kind, get_args(Initial))
        if not isinstance(self.drift, bool):
            raise InputError(f"drift must be true or false, but is {self.drift!r}")

    def _outcome(self, name: str, settings: object) -> Outcome:
        def make(
            family: str,
            formula: str,
            trials: str | None = None,
            exposure: str | None = None,
            levels: Any = None,
            measures: Any = None,
        ) -> Outcome:
            with naming(f"outcome '{name}'"):
                require_one_of("family", family, FAMILIES)
                terms = parse_formula(formula, self.states)
                if name in self.states or any(
                    factor.column.casefold() == name.casefold() for term in terms for factor in term.factors
                ):
                    raise InputError("an outcome cannot be a state, or stand in its own formula")
                for setting, column in ("trials", trials), ("exposure", exposure):
                    if column is not None and (setting != FAMILIES[family].size or not isinstance(column, str)):
                        raise InputError(f"{setting} must name a column, and go with a family that has it")
                if family == "binomial" and trials is None:
                    raise InputError("a binomial outcome needs trials, the name of a column")
                if levels is not None and (
                    family != "ordinal"
                    or not isinstance(levels, list | tuple)
                    or not 1 < len({*map(level_key, levels)}) == len(levels)
                ):
                    raise InputError("levels must list an ordinal outcome's distinct levels, from the lowest")
                for other in as_names(measures):
                    require_one_of("outcome in measures:", other, [own for own in self.outcomes if own != name])
                    if family != "bernoulli":
                        raise InputError("an outcome that says whether others were measured must be bernoulli")
                listed = tuple(map(as_text, levels)) if levels else None
                return Outcome(name, FAMILIES[family], terms, trials or exposure, listed, tuple(as_names(measures)))

        return build(make, settings, f"outcome '{name}'")
