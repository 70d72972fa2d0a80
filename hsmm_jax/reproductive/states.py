"""The model itself. `model.json` has the numbers of the paper's supplement; docs/hsmm.md lists the exceptions."""

import json
from importlib.resources import files
from typing import Any, Literal

from hsmm_jax.model import HSMM
from hsmm_jax.reproductive.preparation import PREPARATION
from hsmm_jax.settings import model_from_settings
from latent_core.errors import require_one_of

LEVELS = ("none", "spotting", "light", "medium", "heavy")
FLOWS = LEVELS[2:]
SIGNS = ("LH", "mucus", "temp", "preg")
TRACKED_SETS = {
    "bleeding": (),
    "pregnancy tests": ("preg",),
    "temperature and mucus": ("mucus", "temp"),
    "everything": SIGNS,
}
CYCLE = ("M", "lE", "hE", "preO", "O", "postO", "Lut")
LONGEST_PERIOD = 9  # days
BLEEDING_STATES = ("M", "L", "B")
PREGNANT = ("P", "PL", "PB1", "PB2", "PB3")
POST_PARTUM = ("B", "PP", "BF")


def model(missingness: Literal["typical", "diligent"] = "typical") -> HSMM:
    """The reproductive model, for a user who logs typically or diligently."""
    settings = _settings()
    del settings["meaning"]
    require_one_of("missingness", missingness, settings["missingness"])
    return model_from_settings(
        settings | {"missingness": settings["missingness"][missingness], "preparation": PREPARATION}
    )


def why_not_reproductive(other: HSMM, strict: bool = True) -> str | None:
    """What keeps the methods for menstrual logs from using a model, if anything.

    It must have the same states and, if `strict`, differ in nothing but its numbers.
    """
    own = model()

    def outline(one: HSMM) -> dict[str, object]:
        return {
            "states": one.states,
            "variables": {
                name: (law.family, [*getattr(law, "levels", ())], law.effects) for name, law in one.emissions.items()
            },
            "possible transitions": {(state, to) for state, row in one.transitions.items() for to in row if row[to]},
            "start, joint table or personal parameters": (one.start, one.joint, one.personal),
        }

    return next(
        (
            f"its {part} differ"
            for part, kept in [*outline(own).items()][: None if strict else 1]
            if outline(other)[part] != kept
        ),
        None,
    )


def meanings() -> dict[str, str]:
    """What each state's name stands for."""
    return _settings()["meaning"]


def _settings() -> dict[str, Any]:
    return json.loads(files(__package__).joinpath("model.json").read_text(encoding="utf-8"))
