"""Which parameters a model's settings give its states and errors, and which of them differ between groups."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from latent_core.errors import InputError, choices
from mrss_jax.components.layout import Arrays
from mrss_jax.components.names import spelling
from mrss_jax.components.specification import Specification

_DYNAMICS = "transition", "drift", "noise", "initial_mean", "initial_variance"


@dataclass(frozen=True)
class Entry:
    name: str
    array: str  # a field of `Arrays`
    index: tuple[int, ...]
    implied: float | None = None  # The model's settings leave it at this, unless it is fixed at something else.
    group: int | None = None  # whose own it is
    shared_name: str | None = None  # its name without the group

    @property
    def is_variance(self) -> bool:
        """Or like one, in that it cannot be negative."""
        return self.array in ("variances", "widths") or (self.is_symmetric and len(set(self.index)) == 1)

    @property
    def is_symmetric(self) -> bool:
        return self.array in ("noise", "initial_variance", "covariances")


def dynamics_entries(model: Specification) -> Iterator[Entry]:
    def entry(name: str, array: str, states: Sequence[str], is_free: bool, implied: float = 0.0) -> Entry:
        labels = states[:1] if name == "initial_variance" else states
        index = tuple(map(list(model.states).index, states))
        return Entry(f"{name}[{','.join(labels)}]", array, index, None if is_free else implied)

    moving = set(model.states) - set(model.random_effects)
    noisy = {state for state in moving if model.held("noise", state, state) != 0}  # The others covary with nothing.
    estimated = {state for state in model.states if model.start_of(state) == "estimated"}
    varying = {state for state in model.random_effects if model.held("initial_variance", state) != 0}
    for to, source in itertools.product(model.states, repeat=2):
        is_free = {to, source} <= moving and (to == source or model.transition == "full")
        yield entry("transition", "transition", (to, source), is_free, float(to == source))
    for state in model.states:
        yield entry("drift", "drift", (state,), model.drift and state in moving)
    for pair in itertools.combinations_with_replacement(model.states, 2):
        is_free = pair[0] in moving if pair[0] == pair[1] else model.noise == "full" and {*pair} <= noisy
        yield entry("noise", "noise", pair, is_free)
    for state in model.states:
        yield entry("initial_mean", "initial_mean", (state,), model.drift and state in moving & estimated)
    for state in model.states:
        yield entry("initial_variance", "initial_variance", (state, state), state in estimated)
    for pair in itertools.combinations(model.states, 2):
        yield entry("initial_covariance", "initial_variance", pair, {*pair} <= varying)


def error_entries(model: Specification) -> Iterator[Entry]:
    gaussian = [outcome.name for outcome in model.parsed if outcome.family.is_gaussian]
    for (i, one), (j, other) in itertools.combinations(enumerate(gaussian), 2):
        is_free = model.errors == "full" and 0 not in (model.held("variance", one), model.held("variance", other))
        yield Entry(f"covariance[{one},{other}]", "covariances", (i, j), None if is_free else 0.0)


def by_group(entries: Sequence[Entry], separate: Sequence[str], levels: Sequence[str]) -> list[Entry]:
    """With one for each group in place of those that `separate` lists, by name, kind or array."""

    def words(entry: Entry) -> set[str]:
        own = {entry.array, *(["dynamics"] if entry.array in _DYNAMICS else [])}
        return own if "~" in entry.name else own | {spelling(entry.name)[0]}

    chosen: set[Entry] = set()
    for word in separate:
        found = {entry for entry in entries if word in words(entry) or spelling(word) == spelling(entry.name)}
        if not found:
            known = ["dynamics", *(kind for kind in Arrays._fields if any(own.array == kind for own in entries))]
            raise InputError(f"separate lists '{word}'; {choices(word, known)}, or a parameter's name")
        chosen |= found
    return [
        own
        for entry in entries
        for own in (
            [
                replace(entry, name=f"{entry.name}@{level}", group=k, shared_name=entry.name)
                for k, level in enumerate(levels)
            ]
            if entry in chosen
            else [entry]
        )
    ]
