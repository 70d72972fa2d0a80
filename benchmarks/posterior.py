"""The smallest effective sample size per second on the paper's design, beside NumPyro sampling the states too."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value

from benchmarks.harness import run_ours
from latent_core.bayes.export import diagnostics
from mrss_jax.examples import paper_data, paper_model

CHAINS = 2


def ours() -> dict[str, Any]:
    """The time includes the fit, the warm-up and the importance weights."""
    data, seconds = paper_data(), []
    for seed in range(2):
        began = time.perf_counter()
        ess = paper_model().fit(data).sample(data, chains=CHAINS, draws=500, seed=seed).parameters["ess"].min()
        seconds.append(time.perf_counter() - began)
    return {"compile": seconds[0] - seconds[1], "run": seconds[1], "ess": float(ess)}


def plain(form: str) -> dict[str, Any]:
    """Vectorised, with decorrelated covariates and a dense mass matrix for the parameters.

    It is given our fit as its start. The treatment state is seldom seen, so it is non-centred, and health is centred.
    Large counts tie health to the count's coefficients, so the second `form` samples that signal in its place.
    """
    numpyro.enable_x64()
    data, model = paper_data(), paper_model()
    fit = model.fit(data, likelihood="laplace")
    value, states = (
        fit.parameters["estimate"],
        fit.states(data)[["treatment", "health"]].to_numpy().T.reshape(2, 40, 30),
    )
    y1, y2, y3, treated = data[["y1", "y2", "y3", "a"]].to_numpy(float).T.reshape(4, 40, 30)
    basis, back = np.linalg.qr(data[["x1", "x2", "t"]].to_numpy(float) / np.sqrt(len(data)))
    basis, lags = basis.T.reshape(3, 40, 30) * np.sqrt(len(data)), np.arange(30) - np.arange(30)[:, None]

    def joint() -> None:
        rotated, loadings = (
            numpyro.sample("rotated", dist.Normal(0, 20).expand((3, 3))),
            numpyro.sample("loadings", dist.Normal(0, 5).expand((2, 2))),
        )
        move, drift = (
            numpyro.sample("move", dist.Normal(0, 1).expand((2,))),
            numpyro.sample("drift", dist.Normal(0, 20).expand((2,))),
        )
        sd = numpyro.sample("sd", dist.HalfNormal(5).expand((3,)))
        numpyro.deterministic("beta", jnp.linalg.solve(back, rotated.T))
        shocks = drift[0] + sd[0] * numpyro.sample("shocks", dist.Normal().expand((40, 29)))
        treatment = jnp.pad(shocks, [(0, 0), (1, 0)], constant_values=10) @ jnp.triu(move[0] ** lags.clip(0))
        later = numpyro.sample("later", dist.ImproperUniform(dist.constraints.real, (), (40, 29)))
        if form == "signal":
            rest = jnp.tensordot(rotated[1], basis, 1) + loadings[1, 0] * treated * treatment
            later = (later - rest[:, 1:]) / loadings[1, 1]
            numpyro.factor("jacobian", -later.size * jnp.log(abs(loadings[1, 1])))
        paths = treatment, jnp.pad(later, [(0, 0), (1, 0)], constant_values=10)
        numpyro.factor("dynamics", dist.Normal(move[1] * paths[1][:, :-1] + drift[1], sd[1]).log_prob(later).sum())
        every = jnp.concatenate([loadings, jnp.array([[-1.0, 1.0]])])
        signals = jnp.tensordot(rotated, basis, 1) + jnp.tensordot(every, jnp.stack([treated * paths[0], paths[1]]), 1)
        numpyro.factor("binary", (y1 * signals[0] - jax.nn.softplus(signals[0])).sum())
        numpyro.factor("count", (y2 * signals[1] - jnp.exp(signals[1])).sum())
        numpyro.sample("normal", dist.Normal(signals[2], sd[2]), obs=y3)

    def named(pattern: str) -> np.ndarray:
        return value.filter(regex=pattern).to_numpy()

    move, drift, sd = named("^transition"), named("^drift"), np.sqrt(np.r_[named("^noise"), named("^variance")])
    start = {"rotated": named("~(x1|x2|t)$").reshape(3, 3) @ back.T, "loadings": named("^y[12]~(a|h)").reshape(2, 2)}
    counts = fit.forecast(data).query("outcome == 'y2'")["signal"].to_numpy().reshape(40, 30)
    later = counts if form == "signal" else states[1]
    start |= {"move": move, "drift": drift, "sd": sd, "later": later[:, 1:]}
    start["shocks"] = (states[0, :, 1:] - move[0] * states[0, :, :-1] - drift[0]) / sd[0]
    kernel = NUTS(
        joint, dense_mass=[("rotated", "loadings", "move", "drift", "sd")], init_strategy=init_to_value(values=start)
    )
    seconds, chains = [], []
    mcmc = MCMC(kernel, num_warmup=500, num_samples=1000, progress_bar=False)
    for chain in range(CHAINS):
        began = time.perf_counter()
        mcmc.run(jax.random.key(chain))
        chains.append(
            np.hstack(
                [
                    np.reshape(mcmc.get_samples()[name], (1000, -1))
                    for name in ("beta", "loadings", "move", "drift", "sd")
                ]
            )
        )
        seconds.append(time.perf_counter() - began)
    r_hat, ess = diagnostics(np.array(chains))
    return {
        "compile": max(seconds[0] - seconds[-1], 0),
        "run": CHAINS * min(seconds),
        "ess": float(ess.min()),
        "r_hat": float(r_hat.max()),
    }


def compare() -> None:
    rows = {f"plain NumPyro, {form}": run_ours("benchmarks.posterior:plain", form) for form in ("health", "signal")}
    best = max(own["ess"] / own["run"] for own in rows.values())
    rows["ours (target 10x)"] = run_ours("benchmarks.posterior:ours")
    print(f"Posterior of 40 x 30, {CHAINS} chains")
    print(f"{'':32}{'compile s':>10}{'run s':>8}{'least ESS':>10}{'per s':>8}{'ratio':>8}")
    for label, own in rows.items():
        rate = own["ess"] / own["run"]
        print(f"  {label:30}{own['compile']:10.1f}{own['run']:8.1f}{own['ess']:10.0f}{rate:8.2f}{rate / best:7.1f}x")
