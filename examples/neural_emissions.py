"""A neural network supplies part of an HSMM's emissions, and optax trains both through the likelihood.

Heart rate follows activity along a different curve in each state. Neither the curves nor the states are given.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hsmm_jax import HSMM, Normal, sojourns

jax.config.update("jax_enable_x64", True)

model = HSMM(
    initial={"well": 0.5, "ill": 0.5},
    transitions={"well": {"ill": 1}, "ill": {"well": 1}},
    sojourns={"well": sojourns.Gamma(4, 3, max=40), "ill": sojourns.Gamma(3, 2, max=40)},
    emissions={"fever": Normal({"well": 0, "ill": 0.6}, 1)},
)
logs, rng = model.simulate(16, 200), np.random.default_rng(0)
is_ill, logs["activity"] = (logs["true_state"] == "ill").to_numpy(), rng.uniform(-2, 2, len(logs))
logs["pulse"] = np.where(is_ill, 1 + np.sin(2 * logs["activity"]), logs["activity"] / 2) + rng.normal(0, 0.5, len(logs))

bound = model.bind(logs, inputs=["activity", "pulse"])
activity, pulse = bound.data.inputs[:, :1], bound.data.inputs[:, 1:]  # [day, 1, subject]


def log_emissions(net):
    hidden = jnp.tanh(net["in"] * activity + net["bias"])
    return jax.scipy.stats.norm.logpdf(pulse, net["out"] @ hidden, jnp.exp(net["log_sd"]))


def loss(weights):
    net, vector = weights
    return -bound.log_likelihood(bound.constrain(vector), log_emissions=log_emissions(net)).mean()


@jax.jit
def step(weights, state):
    updates, state = optimiser.update(jax.grad(loss)(weights), state)
    return optax.apply_updates(weights, updates), state


net = {"in": rng.normal(size=(16, 1)), "bias": rng.normal(size=(16, 1)), "out": np.zeros((2, 16)), "log_sd": 0.0}
weights, optimiser = (net, bound.unconstrain(bound.parameters)), optax.adam(0.02)
state = optimiser.init(weights)
for _ in range(400):
    weights, state = step(weights, state)

for name, extra in ("fever alone", None), ("with the network", log_emissions(weights[0])):
    chances = bound.smooth(bound.constrain(weights[1]), log_emissions=extra)
    print(f"Days right, {name}: {np.mean((chances[:, 1] > 0.5).T.ravel() == is_ill):.3f}")
