"""Each user has their own sojourn law, under a hierarchical prior in a NumPyro model of your own."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS

from hsmm_jax import HSMM, Normal, sojourns

jax.config.update("jax_enable_x64", True)

model = HSMM(
    initial={"well": 0.5, "ill": 0.5},
    transitions={"well": {"ill": 1}, "ill": {"well": 1}},
    sojourns={"well": sojourns.Gamma(6, 1.5, max=48), "ill": sojourns.Gamma(3, 1, max=16)},
    emissions={"fever": Normal({"well": 0, "ill": 2}, 1)},
)
scales = 1.5 * np.exp(np.random.default_rng(0).normal(0, 0.4, 16))
people = [model.with_parameters({"sojourns.well.scale": own}) for own in scales]
logs = pd.concat(person.simulate(1, 128, seed=user).assign(user=user) for user, person in enumerate(people))

bound = model.bind(logs, free="emissions.fever.mean")


def hierarchy():
    centre, spread = numpyro.sample("centre", dist.Normal(0, 2)), numpyro.sample("spread", dist.HalfNormal(1))
    with numpyro.plate("user", len(bound.subjects)):
        own = numpyro.sample("log_scale", dist.Normal(centre, spread))
    parameters = bound.sample_parameters() | {"sojourns.well.scale": jnp.exp(own)}
    numpyro.factor("logs", bound.log_likelihood(parameters).sum())


# The start is near the model, where the states have their names the right way round.
start = numpyro.infer.init_to_value(values=bound.site_values(bound.parameters) | {"log_scale": np.full(16, 0.4)})
mcmc = MCMC(NUTS(hierarchy, init_strategy=start), num_warmup=200, num_samples=300, progress_bar=False)
mcmc.run(jax.random.key(0))
draws = mcmc.get_samples()
print(f"Spread between users, truly {np.log(scales).std(ddof=1):.2f}: {draws['spread'].mean():.3f}")
print(f"Correlation with the true scales: {np.corrcoef(draws['log_scale'].mean(0), np.log(scales))[0, 1]:.3f}")
