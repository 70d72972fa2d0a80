"""Formulas, as terms and then as columns. Only formulaic's parser is used, so no formula runs code."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError

from latent_core.cells import find_levels, holds_numbers
from latent_core.errors import InputError
from latent_core.panel import Panel

INTERCEPT = "Intercept"
_MANY_LEVELS = 30
_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"log": np.log, "sqrt": np.sqrt, "exp": np.exp}
_NAME = r"`?(?P<column>(?<=`)[^`]+|[^\W\d][\w.]*)`?"
_CALL = re.compile(rf"(?P<function>C|{'|'.join(_FUNCTIONS)})\({_NAME}\)")
_POWER = re.compile(rf"I\({_NAME} *(\*\*|\^) *(?P<power>\d)\)")
_Part = tuple[str, np.ndarray | float]  # a label, and its values


@dataclass(frozen=True)
class Factor:
    label: str
    column: str
    function: str | None = None
    power: int = 1
    text: str = field(default="", compare=False)  # as a formula writes it

    @classmethod
    def named(cls, column: str) -> "Factor":
        return cls(column, column, text=column if column.isidentifier() else f"`{column}`")


@dataclass(frozen=True)
class Term:
    """A product of factors. With a state among them it is a loading, and the others are its gate."""

    factors: tuple[Factor, ...]
    state: str | None


@dataclass(frozen=True)
class Column:
    """One coefficient's or loading's multiplier. `key` is the same wherever the values are."""

    name: str
    state: str | None
    key: frozenset[str]
    values: np.ndarray


def parse_formula(text: object, states: Sequence[str]) -> tuple[Term, ...]:
    if not isinstance(text, str):
        raise InputError(f"the formula must be text, but is {text!r}")
    try:
        formula = Formula(text, _ordering="none")
    except (FormulaicError, SyntaxError) as error:
        raise InputError(f"cannot read the formula '{text}': {str(error).splitlines()[0]}") from None
    if not isinstance(formula, SimpleFormula):
        raise InputError(f"the formula '{text}' must be a right-hand side only, with no '~' or '|'")
    terms = []
    for term in formula:
        factors = tuple(_factor(part.expr, part.eval_method.value) for part in term.factors if part.expr != "1")
        loaded = [factor for factor in factors if factor.column in states]
        if len(loaded) > 1 or any(factor.label != factor.column for factor in loaded):
            raise InputError(
                f"the term '{term}' is not linear in the states; a state may only be multiplied by columns"
            )
        terms.append(Term(factors, loaded[0].column if loaded else None))
    return tuple(terms)


def formula_text(terms: Sequence[Term]) -> str:
    products = [":".join(factor.text for factor in term.factors) for term in terms]
    return " + ".join(["1" if "" in products else "0", *filter(None, products)])


def _factor(text: str, kind: str) -> Factor:
    if kind == "lookup":
        return Factor.named(text)
    if call := _CALL.fullmatch(text):
        return Factor(text, call["column"], call["function"], text=text)
    if power := _POWER.fullmatch(text):
        return Factor(f"I({power['column']}^{power['power']})", power["column"], power=int(power["power"]), text=text)
    raise InputError(
        f"'{text}' is not allowed in a formula; use a column, log(x), sqrt(x), exp(x), I(x^2) or C(x), "
        "or compute it as a new column"
    )


class ColumnMaker:
    """Turns terms into columns of one table. `levels` holds each categorical factor's levels, known or found."""

    def __init__(self, panel: Panel, levels: Mapping[str, Sequence[str]] | None) -> None:
        self._panel, self._finding = panel, levels is None
        self.levels = dict(levels or {})
        self._values: dict[Factor, np.ndarray] = {}

    def columns(self, terms: Sequence[Term], needed: np.ndarray) -> list[Column]:
        """A factor may be missing only in rows where the outcome is too, that is, where `needed` is false."""
        spanned: set[frozenset[Factor]] = set()
        by_term = {}
        for term in sorted(terms, key=lambda term: len(term.factors)):
            whole = frozenset(term.factors)
            options: list[list[_Part]] = []
            for factor in term.factors:
                if factor.column == term.state:
                    options.append([(factor.label, 1.0)])
                    continue
                # As in R, the first level is the reference if the term without this factor is there too.
                options.append(self._options(factor, needed, skip_first=whole - {factor} in spanned))
                if factor.label in self.levels:
                    spanned.add(whole - {factor})
            spanned.add(whole)
            by_term[term] = [self._product(term, parts) for parts in itertools.product(*options)]
        return [column for term in terms for column in by_term[term]]

    def known(self, terms: Sequence[Term]) -> np.ndarray:
        """The rows in which no factor of these terms, whose `columns` have been made, is missing."""
        factors = {factor for term in terms for factor in term.factors if factor.column != term.state}
        return ~np.isnan(sum((self._values[factor] for factor in factors), np.zeros(len(self._panel))))

    def _product(self, term: Term, parts: Sequence[_Part]) -> Column:
        labels, values = [label for label, _ in parts], np.ones(len(self._panel))
        for _, part in parts:
            values = values * part
        key = frozenset(label for label in labels if label != term.state)
        return Column(":".join(labels) or INTERCEPT, term.state, key, values)

    def _options(self, factor: Factor, needed: np.ndarray, skip_first: bool) -> list[_Part]:
        if factor not in self._values:
            self._values[factor] = self._evaluate(factor)
        values = self._values[factor]
        missing = np.isnan(values)
        self._panel.refuse_where(
            missing & needed, factor.column, lambda row: "the value is missing, and an outcome of this row needs it"
        )
        if factor.label not in self.levels:
            return [(factor.label, np.where(missing, 0.0, values))]
        levels = list(enumerate(self.levels[factor.label]))[skip_first:]
        return [(f"{factor.label}[{level}]", (values == index) * 1.0) for index, level in levels]

    def _evaluate(self, factor: Factor) -> np.ndarray:
        panel, name = self._panel, factor.column
        if self._finding and (
            factor.function == "C" or (factor.label == name and not holds_numbers(panel.column(name)))
        ):
            self.levels[factor.label] = levels = find_levels(panel.column(name))
            if len(levels) < 2:
                raise InputError(
                    f"column '{name}' has fewer than two categories; for a part of a fit's data, pass its levels"
                )
            if factor.function != "C" and len(levels) > _MANY_LEVELS:
                raise InputError(
                    f"column '{name}' holds {len(levels)} different texts, such as {levels[0]!r}; "
                    f"write plain numbers, or C({name}) if they are categories"
                )
        if factor.label in self.levels:
            return panel.levels(name, self.levels[factor.label])
        numbers = panel.numbers(name)
        with np.errstate(all="ignore"):
            values = _FUNCTIONS[factor.function](numbers) if factor.function else numbers**factor.power
        undefined = ~np.isfinite(values) & ~np.isnan(numbers)
        panel.refuse_where(undefined, name, lambda row: f"{factor.label} is not finite at {numbers[row]:g}")
        return values
