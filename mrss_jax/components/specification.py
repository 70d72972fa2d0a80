"""A model's description, checked as far as it can be without data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from latent_core.cells import as_text, level_key
from latent_core.documents import as_mapping, as_number, build
from latent_core.errors import InputError, naming, require_one_of
from mrss_jax.components.formulas import Term, parse_formula
from mrss_jax.kernels.families import FAMILIES, Family


@dataclass(frozen=True)
class Outcome:
    name: str
    family: Family
    terms: tuple[Term, ...]
    sizes: str | None = None  # the column of trials or exposures
    levels: tuple[str, ...] | None = None  # of an ordinal outcome, from the lowest


@dataclass(frozen=True, kw_only=True)
class Specification:
    subject: str = "subject"
    time: str = "time"
    states: Sequence[str]
    outcomes: Mapping[str, Mapping[str, Any]]
    transition: Literal["diagonal", "full"] = "diagonal"
    noise: Literal["diagonal", "full"] = "diagonal"
    drift: bool = False
    initial: Literal["estimated"] = "estimated"
    fixed: Mapping[str, float] = field(default_factory=dict)
    parsed: tuple[Outcome, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for setting in "subject", "time":
            if not isinstance(getattr(self, setting), str):
                raise InputError(f"{setting} must be a column's name, but is {getattr(self, setting)!r}")
        states = self.states if isinstance(self.states, list | tuple) else []
        names = {state for state in states if isinstance(state, str) and state.isidentifier()}
        if not states or len(names) < len(states):
            raise InputError(f"states must be a list of distinct one-word names, but is {self.states!r}")
        if clash := names & {self.subject, self.time}:
            raise InputError(f"state '{min(clash)}' has the name of the subject or time column")
        require_one_of("transition", self.transition, ("diagonal", "full"))
        require_one_of("noise", self.noise, ("diagonal", "full"))
        if self.initial != "estimated":
            raise InputError(
                f"initial = '{self.initial}' is not available; use 'estimated', and for a known start "
                "fix initial_mean[state] and initial_variance[state]"
            )
        if not isinstance(self.drift, bool):
            raise InputError(f"drift must be true or false, but is {self.drift!r}")
        for name, value in as_mapping(self.fixed, "fixed").items():
            as_number(value, f"the fixed value of {name}")

        parsed = tuple(
            self._outcome(name, settings) for name, settings in as_mapping(self.outcomes, "outcomes").items()
        )
        loaded = {term.state for outcome in parsed for term in outcome.terms}
        if not parsed or (self.transition == "diagonal" and names - loaded):
            raise InputError(f"state '{min(names - loaded)}' is in no outcome's formula")
        object.__setattr__(self, "parsed", parsed)

    def settings(self) -> dict[str, Any]:
        """The words that build this model again."""
        return {setting.name: getattr(self, setting.name) for setting in fields(self) if setting.init}

    def _outcome(self, name: str, settings: object) -> Outcome:
        def make(
            family: str, formula: str, trials: str | None = None, exposure: str | None = None, levels: Any = None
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
                return Outcome(
                    name, FAMILIES[family], terms, trials or exposure, tuple(map(as_text, levels)) if levels else None
                )

        return build(make, settings, f"outcome '{name}'")
