"""A model with more or fewer states of each kind."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from latent_core.documents import as_count
from latent_core.errors import InputError, require_one_of
from mrss_jax.components.formulas import Factor, Term, formula_text
from mrss_jax.components.names import spelling
from mrss_jax.components.specification import Specification

MOST_COPIES = 8


def resized_settings(model: Specification, counts: Mapping[str, int]) -> dict[str, Any]:
    """A state's copies enter wherever it does. They have no drift, since its own already sets the outcomes' level."""
    for state, count in counts.items():
        require_one_of("state", state, model.states)
        as_count(count, f"the number of {state} states", 0, MOST_COPIES)
    names = {
        own: [own, *(f"{own}_{k}" for k in range(2, MOST_COPIES + 1))][: int(counts.get(own, 1))]
        for own in model.states
    }
    added, removed = [own for kind in names.values() for own in kind[1:]], {own for own in names if not names[own]}
    if clash := set(added) & {*model.states, *(column for outcome in model.parsed for column in outcome.uses)}:
        raise InputError(f"the model already uses the name '{min(clash)}'")

    def copies(term: Term) -> Iterator[Term]:
        for name in names[term.state] if term.state else [""]:
            yield replace(
                term, factors=tuple(Factor.named(name) if own.column == term.state else own for own in term.factors)
            )

    def stays(parameter: str) -> bool:
        return not removed & set(spelling(parameter)[1:])

    means = {f"{kind}[{name}]": 0.0 for name in added for kind in ("drift", "initial_mean") if model.drift}
    kinds = {"dynamics", "loadings", "transition", "drift", "noise", "initial_mean", "initial_variance"}
    separate = [word for word in filter(stays, model.separate) if any(names.values()) or word not in kinds]
    for state in model.states:
        pattern = re.compile(rf"(?<=[\[,~: ]){state}(?=$|[\],: ])")
        separate += [pattern.sub(name, word) for word in separate if pattern.search(word) for name in names[state][1:]]
    return model.settings() | {
        "states": [name for kind in names.values() for name in kind],
        "random_effects": [name for state in model.random_effects for name in names[state]],
        "outcomes": {
            own.name: {
                **model.outcomes[own.name],
                "formula": formula_text([new for term in own.terms for new in copies(term)]),
            }
            for own in model.parsed
        },
        "initial": model.initial
        if isinstance(model.initial, str)
        else {name: kind for state, kind in model.initial.items() for name in names[state]},
        "group": model.group if separate else None,
        "separate": separate,
        "fixed": {name: value for name, value in model.fixed.items() if stays(name)} | means,
    }
