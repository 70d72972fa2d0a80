"""Models to and from plain values, as JSON holds them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hsmm_jax.components import emissions, sojourns
from hsmm_jax.components.joint import JointTable
from hsmm_jax.components.missingness import Missingness
from hsmm_jax.components.multivariate import MultivariateNormal
from hsmm_jax.components.plugin import Distribution
from hsmm_jax.model import HSMM
from latent_core.documents import as_mapping, build
from latent_core.errors import InputError, require_one_of

_EMISSIONS = {
    law.family: law
    for law in (
        *(
            emissions.Categorical,
            emissions.Bernoulli,
            emissions.Binomial,
            emissions.Poisson,
            emissions.NegativeBinomial,
        ),
        *(emissions.Normal, emissions.StudentT, emissions.Beta, MultivariateNormal, Distribution),
    )
}
_OPTIONAL = {"missingness": Missingness, "joint": JointTable}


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

    built = {"sojourns": parts("sojourns", sojourns.FAMILIES), "emissions": parts("emissions", _EMISSIONS)}
    built |= {key: build(kind, settings[key], key) for key, kind in _OPTIONAL.items() if settings.get(key) is not None}
    return build(HSMM, {**settings, **built}, "the model")


def model_settings(model: HSMM) -> dict[str, Any]:
    def parts(named: Mapping[str, Any], families: Mapping[str, Any]) -> dict[str, Any]:
        for name, part in named.items():
            if type(part) not in families.values():
                raise InputError(f"the law of '{name}' is your own class, and a saved model holds no code")
        return {name: {"family": part.family, **_arguments(part)} for name, part in named.items()}

    settings = _arguments(model) | {
        "sojourns": parts(model.sojourns, sojourns.FAMILIES),
        "emissions": parts(model.emissions, _EMISSIONS),
    }
    return settings | {key: settings[key] and _arguments(settings[key]) for key in _OPTIONAL}


def _arguments(part: Any) -> dict[str, Any]:
    arguments = {field.name: getattr(part, field.name) for field in fields(part)}
    return arguments | ({"distribution": part.numpyro_name()} if isinstance(part, Distribution) else {})
