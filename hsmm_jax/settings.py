"""Models to and from plain values, as JSON holds them."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from hsmm_jax.components import emissions, sojourns
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.model import HSMM
from latent_core.documents import as_mapping, build
from latent_core.errors import require_one_of


def model_from_settings(settings: Mapping[str, Any]) -> HSMM:
    """A model from plain values, where each sojourn and emission names its `family`."""

    def parts(key: str, families: Mapping[str, Any]) -> dict[str, Any]:
        built = {}
        for name, part in as_mapping(settings.get(key), key).items():
            given = as_mapping(part, f"{key} of '{name}'")
            family = given.pop("family", None)
            require_one_of(f"family in {key} of '{name}':", family, families)
            built[name] = build(families[family], given, f"{key} of '{name}'")
        return built

    missingness = settings.get("missingness")
    built = {
        "sojourns": parts("sojourns", sojourns.FAMILIES),
        "emissions": parts("emissions", emissions.FAMILIES),
        "missingness": None if missingness is None else build(Missingness, missingness, "missingness"),
    }
    return build(HSMM, {**settings, **built}, "the model")


def model_settings(model: HSMM) -> dict[str, Any]:
    def parts(named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: {"family": part.family, **asdict(part)} for name, part in named.items()}

    return {
        "initial": model.initial,
        "transitions": model.transitions,
        "sojourns": parts(model.sojourns),
        "emissions": parts(model.emissions),
        "missingness": None if model.missingness is None else asdict(model.missingness),
    }
