"""The model itself. `model.json` has the numbers of the paper's supplement; docs/hsmm.md lists the exceptions."""

import json
from importlib.resources import files
from typing import Any, Literal

from hsmm_jax.model import HSMM
from hsmm_jax.reproductive.preparation import PREPARATION
from hsmm_jax.settings import model_from_settings
from latent_core.errors import require_one_of


def model(missingness: Literal["typical", "diligent"] = "typical") -> HSMM:
    """The reproductive model, for a user who logs typically or diligently."""
    settings = _settings()
    del settings["meaning"]
    require_one_of("missingness", missingness, settings["missingness"])
    return model_from_settings(
        settings | {"missingness": settings["missingness"][missingness], "preparation": PREPARATION}
    )


def meanings() -> dict[str, str]:
    """What each state's name stands for."""
    return _settings()["meaning"]


def _settings() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath("model.json").read_text(encoding="utf-8"))
