"""How a fit is to be made, checked before any work is done."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from latent_core.documents import as_count, as_seed
from latent_core.errors import InputError, require_one_of

Method = Literal["sampled", "laplace"]
OPTIMISERS = "lbfgs", "blocks", "em", "adam"
MOST_DRAWS = 100_000


@dataclass(frozen=True, kw_only=True)
class Options:
    likelihood: Method = "sampled"
    start: Mapping[str, float] | None = None
    starts: int = 1
    optimiser: Any = "lbfgs"
    batch_size: int | None = None
    draws: int | None = None
    seed: int = 0
    max_iterations: int = 1000
    progress: bool | None = False

    def __post_init__(self) -> None:
        require_one_of("likelihood", self.likelihood, get_args(Method))
        if not hasattr(self.optimiser, "init"):
            require_one_of("optimiser", self.optimiser, OPTIMISERS)
        if self.batch_size is not None and self.optimiser in ("lbfgs", "blocks", "em"):
            raise InputError("batch_size goes with the optimiser 'adam', or with one from optax")
        limits = {"starts": (1, 1000), "batch_size": (1, 10**9), "draws": (1, MOST_DRAWS), "max_iterations": (0, 10**9)}
        for name, (least, most) in limits.items():
            if getattr(self, name) is not None or name in ("starts", "max_iterations"):
                object.__setattr__(self, name, as_count(getattr(self, name), name, least, most))
        object.__setattr__(self, "seed", as_seed(self.seed))
