"""Mixed-response state-space models, which separate health from treatment effects."""

from typing import TYPE_CHECKING

from latent_core.lazy import exports_of

if TYPE_CHECKING:
    from mrss_jax._api import *  # noqa: F403
else:
    __getattr__, __dir__ = exports_of(__name__)
