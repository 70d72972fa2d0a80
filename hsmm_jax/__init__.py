"""Hidden semi-Markov models with informative missingness, for the logs of many subjects."""

from typing import TYPE_CHECKING

from latent_core.lazy import exports_of

if TYPE_CHECKING:
    from hsmm_jax._api import *  # noqa: F403
else:
    __getattr__, __dir__ = exports_of(__name__)
