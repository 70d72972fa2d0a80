"""A whole analysis of 20 patients' symptom diaries (Habets et al. 2020, doi:10.34894/5HHK8H, CC0).

python -m experiments.mrss.parkinson parkinson_diary.csv
"""

import sys
from pathlib import Path

import pandas as pd

from mrss_jax import MRSS, compare, plots

RATINGS, OUT = ["slowness", "stiffness", "tremor", "walk_well"], Path(__file__).parent / "results"
diary = pd.read_csv(sys.argv[1])
# Two ratings occur once each, which is too rarely to place their thresholds, so they join their neighbours.
data = diary.assign(stiffness=diary["stiffness"].clip(upper=6), walk_well=diary["walk_well"].clip(lower=2))

# Patients use each scale in their own way, so each has a usual level of every outcome.
formula = "medicated + medicated:treatment + health + usual_{}"
outcomes = {name: {"family": "ordinal", "formula": formula.format(name)} for name in RATINGS}
outcomes["medicated"] = {"family": "bernoulli", "formula": "health + usual_medicated"}
model = MRSS(
    subject="patient",
    time="prompt",
    states=["treatment", "health"],
    random_effects=[f"usual_{name}" for name in outcomes],
    outcomes=outcomes,
    initial="stationary",
)

# Choose the states on the first eleven days, and forecast each prompt of the last three from those before it.
early = data[data["day"] <= 11]
candidates = model.over_states({"health": [0, 1, 2], "treatment": [0, 1]})
fits = {name: own.fit(early, likelihood="laplace") for name, own in candidates.items()}
table = compare(fits).set_index("model")
print(table[["n_parameters", "loglik", "aic", "bic", "converged"]].round(1).to_string())
print(*(f"{name}: {fit.message}" for name, fit in fits.items() if not fit.converged), sep="\n")
best = table.query("converged")["bic"].idxmin()

forecast = fits[best].forecast(data, one_step=True)
ratings, late = diary[RATINGS].groupby(diary["patient"]), diary["day"] > 11
predictions = {
    "MRSS": forecast.pivot(index=["patient", "prompt"], columns="outcome", values="mean").reset_index(drop=True)[
        RATINGS
    ],
    "patient's mean so far": ratings.transform(lambda own: own.expanding().mean().shift()),
    "last value": ratings.shift(),
}
errors = pd.DataFrame({name: ((own - diary[RATINGS])[late] ** 2).mean() for name, own in predictions.items()})
print(f"\nWith {best}, the mean squared error of {late.sum()} held-out prompts:\n{errors.round(3)}")

# Refit on all days, test the main effect of medication, and look at each patient's own effect.
fit = candidates[best].fit(data, start=fits[best].parameters["estimate"])
print(f"\n{fit}\n")
print(fit.test(data, {f"{name}~medicated": 0 for name in RATINGS}))
print(f"\nThe average effect, in points of each rating:\n{fit.effects(data, 'medicated', by=[]).round(3)}")
plots.plot_effects(fit.effects(data, "medicated", by="patient")).savefig(OUT / "parkinson_effects.png")
