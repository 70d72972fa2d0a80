"""How many days each method labels correctly, and whether its probabilities can be trusted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hsmm_jax import HSMM, accuracy, reproductive, sojourns
from hsmm_jax.reproductive.states import POST_PARTUM, PREGNANT

METHODS = ("coupled", "hierarchical", "plain HMM")


def plain_hmm() -> HSMM:
    """The reproductive model with geometric sojourns of the same means, as a hidden Markov model has them."""
    model = reproductive.model()
    means = model.describe_sojourns()["mean"]
    laws = {
        state: sojourns.Geometric(1 / mean, max=min(int(15 * mean), 2000)) if mean > 1 else sojourns.Fixed(1)
        for state, mean in means.items()
    }
    return replace(model, sojourns=laws)


def labelled(logs: pd.DataFrame) -> pd.DataFrame:
    found = [
        plain_hmm().label(logs) if method == "plain HMM" else reproductive.label(logs, method=method)
        for method in METHODS
    ]
    truth = logs[["true_state", "habit", "assiduity", "tracked"]]
    return pd.concat(own.join(truth).assign(method=method) for method, own in zip(METHODS, found, strict=True))


def scores(days: pd.DataFrame, *groups: str) -> pd.DataFrame:
    def of(own: pd.DataFrame) -> pd.Series:
        found = accuracy(own, own)
        return pd.Series(
            {"days": len(own), "accuracy": found.accuracy, "weighted": found.weighted, "stated": found.stated}
        )

    return pd.concat(
        {key: of(own) for key, own in days.groupby(["method", *groups], observed=True)}, names=["method", *groups]
    ).unstack()


def run(users: int) -> dict[str, pd.DataFrame]:
    paper = labelled(reproductive.simulate_cohort(users, seed=100))
    others = labelled(
        pd.concat(
            [
                reproductive.simulate_cohort(users, habits=[habit], seed=101 + index).eval(
                    f"user = user + {index * users}"
                )
                for index, habit in enumerate(["drop_outs", "periods_only", "random_days"])
            ],
            ignore_index=True,
        )
    )
    both = pd.concat([paper, others])
    both["kind"] = np.select(
        [both["true_state"].isin(own) for own in (PREGNANT, POST_PARTUM)], ["pregnant", "post-partum"], "cycling"
    )
    paper["bin"] = (paper["probability"].clip(upper=0.999) * 10).astype(int) / 10
    confusion = {method: accuracy(own, own).confusion for method, own in paper.groupby("method")}
    return {
        "by_habit": scores(both, "habit"),
        "by_habit_and_kind_of_day": scores(both, "habit", "kind"),
        "by_assiduity": scores(paper, "assiduity"),
        "by_assiduity_and_tracked_set": scores(paper, "assiduity", "tracked"),
        "by_state": scores(paper, "true_state"),
        "by_state_assiduity_and_tracked_set": scores(paper, "true_state", "assiduity", "tracked"),
        "calibration": scores(paper, "bin"),
        "confusion": pd.concat(confusion, names=["method"]),
    }
