"""The error in the next period's first day, beside that of the mean of the last four cycles."""

import pandas as pd

from experiments.hsmm.labelling import plain_hmm
from experiments.hsmm.ordinary import STYLES, forecast_errors, ordinary_cycles, summarise
from hsmm_jax import reproductive, sojourn_table
from hsmm_jax.reproductive.states import CYCLE

DAYS = [1, 3, 5, 7, 10, 13, 16, 19, 22, 25, 28, -10, -5]
IRREGULAR = 3  # days: the least sd of a user's first four cycles


def irregular_users(users: int) -> pd.DataFrame:
    """Five ovulatory cycles in a row, of diligent users who track temperature and mucus in them all."""
    logs = reproductive.simulate_cohort(20 * users, 700, seed=200).query("assiduity >= 0.8")
    state = logs["true_state"]
    logs["cycle"] = ((state == "M") & (state.shift() != "M") | (logs["day"] == 1)).cumsum()
    logs["usable"] = (
        state.isin(CYCLE) & logs["tracked"].isin(["temperature and mucus", "everything"]) & logs["day"].between(2, 699)
    )
    cycles = logs.groupby("cycle").agg(user=("user", "first"), usable=("usable", "all"), length=("day", "size"))
    is_fifth = (cycles["usable"].rolling(5).sum() == 5) & (cycles["length"].shift().rolling(4).std() >= IRREGULAR)
    fifth = cycles[is_fifth].reset_index().groupby("user")["cycle"].first().head(users)
    logs["cycle"] += 4 - logs["user"].map(fifth)
    return logs[logs["cycle"].between(0, 4)].drop(columns=["true_state", "habit", "assiduity", "tracked", "usable"])


def run(users: int) -> dict[str, pd.DataFrame]:
    logs = irregular_users(users)
    print(f"{logs['user'].nunique()} irregular users")
    methods = {
        "coupled": reproductive.forecast,
        "hierarchical": forecast_as_the_paper_does,
        "plain HMM": lambda known, **options: reproductive.forecast(
            known, method="plain", model=plain_hmm(), **options
        ),
    }
    irregular = {name: summarise(forecast_errors(logs, 4, 4, DAYS, method)) for name, method in methods.items()}
    cases = [(style, 4) for style in STYLES] + [(STYLES[1], history) for history in (1, 12, 50)]
    ordinary = {}
    for seed, (style, history) in enumerate(cases):
        cycles = ordinary_cycles(users * (4 if history < 50 else 1), history + 1, style, seed=300 + seed)
        ordinary[style, history] = summarise(forecast_errors(cycles, history, history, [1, 15], reproductive.forecast))
    published = forecast_errors(
        ordinary_cycles(4 * users, 5, STYLES[0], seed=300),
        4,
        4,
        [1, 15],
        lambda known, **options: reproductive.forecast(known, method="plain", **options),
    )
    ordinary["every day, published laws", 4] = summarise(published)
    return {
        "forecasts_of_irregular_users": pd.concat(irregular, names=["method"]),
        "forecasts_of_ordinary_cycles": pd.concat(ordinary, names=["logging", "history"]),
    }


def forecast_as_the_paper_does(known: pd.DataFrame, subject: str) -> pd.DataFrame:
    """Label hierarchically, and add the user's mean length of each phase still to come to the last transition."""
    runs = sojourn_table(reproductive.label(known, method="hierarchical", subject=subject), subject=subject)
    usual = reproductive.model().describe_sojourns()["mean"][list(CYCLE)]
    means = runs[~runs["cut_end"]].pivot_table("length", subject, "state", observed=True).reindex(columns=list(CYCLE))
    last = runs[runs["cut_end"]].set_index(subject)
    to_come = means.reindex(last.index).fillna(usual).iloc[:, ::-1].cumsum(axis=1)
    # After a state outside the ordinary cycle, what is left is taken to be a luteal phase.
    left = [to_come.at[case, state if state in CYCLE else "Lut"] for case, state in last["state"].items()]
    expected = (last["first"] + left).clip(lower=last["last"] + 1).to_numpy()
    return pd.DataFrame({"next_period": expected, "lower": float("nan"), "upper": float("nan")})
