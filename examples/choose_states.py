"""ArviZ chooses the number of MRSS states, by how well each model predicts a subject who was left out."""

import arviz as az
import numpy as np
import pandas as pd

from mrss_jax import MRSS

outcomes = {name: {"family": "gaussian", "formula": "health"} for name in ("sleep", "steps", "mood")}
model = MRSS(states=["health"], outcomes=outcomes, initial="stationary")

truth = {"transition[health,health]": 0.9, "noise[health,health]": 0.2}
truth |= {"transition[health_2,health_2]": 0.4, "noise[health_2,health_2]": 0.8}
for name, slow, quick in ("sleep", 1, 0.5), ("steps", 0.8, 1), ("mood", 1, -0.7):
    truth |= {f"{name}~Intercept": 0, f"{name}~health": slow, f"{name}~health_2": quick, f"variance[{name}]": 0.5}
design = pd.DataFrame({"subject": np.arange(64).repeat(16), "time": np.tile(range(16), 64)})
data = model.with_states(health=2).simulate(design, truth)

candidates = model.over_states({"health": [1, 2]})
results = {name: own.fit(data).sample(data, chains=2, draws=300).to_arviz() for name, own in candidates.items()}
table = az.compare(results)
print(table.to_string())
print(f"Best: {table.index[0]}")
