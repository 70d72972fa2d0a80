"""Models as versioned JSON files."""

from hsmm_jax.model import HSMM
from hsmm_jax.reproductive.preparation import PREPARATION
from hsmm_jax.settings import model_from_settings, model_settings
from latent_core.documents import load_document, save_document
from latent_core.errors import InputError, require_one_of
from latent_core.files import FilePath

KIND, VERSION = "hsmm-jax model", 1
_PREPARATIONS = {None: None, PREPARATION.name: PREPARATION}


def save_model(model: HSMM, path: FilePath) -> None:
    if model.preparation not in _PREPARATIONS.values():
        raise InputError("a model with its own preparation cannot be saved, as a saved model holds no code")
    preparation = model.preparation and model.preparation.name
    save_document(KIND, VERSION, model_settings(model) | {"preparation": preparation}, path)


def load_model(path: FilePath) -> HSMM:
    settings = load_document(KIND, VERSION, path)
    require_one_of("preparation", settings.get("preparation"), _PREPARATIONS)
    return model_from_settings(settings | {"preparation": _PREPARATIONS[settings.get("preparation")]})
