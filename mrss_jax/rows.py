"""Rows that a table lacks: the steps at which nothing was measured, and those of the future."""

import numbers
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from latent_core import cells
from latent_core.documents import as_count
from latent_core.errors import InputError
from latent_core.panel import Panel, Table
from mrss_jax.components.specification import Specification

MOST_NEW_ROWS = 20_000_000
_IS_FUTURE = "(future)"


def read_rows(model: Specification, data: Table | Panel) -> Panel:
    """An outcome that `measures` others needs no column: it is 1 where one has a value, and 0 at every other step."""
    panel = as_panel(model, data)
    derived = [outcome for outcome in model.parsed if outcome.measures and not panel.has(outcome.name)]
    if not derived:
        return panel
    gaps = np.diff(panel.steps, append=0) - 1
    gaps[panel.starts - 1] = 0
    panel = _joined(model, panel, _rows_after(panel, gaps.clip(0)))
    for outcome in derived:
        has_value = np.any([~cells.is_missing(panel.column(name)) for name in outcome.measures], 0)
        times = time_numbers(panel)
        is_first = np.diff(times, prepend=-1) > 0  # Rows at one time count once.
        panel = panel.with_column(outcome.name, np.where(is_first, np.bincount(times, has_value)[times] > 0, np.nan))
    return panel


def time_numbers(panel: Panel) -> np.ndarray:
    """A number for each subject and step, which their rows share."""
    return np.cumsum((np.diff(panel.steps, prepend=0) != 0) | (np.diff(panel.codes, prepend=-1) != 0))


def as_panel(model: Specification, data: Table | Panel) -> Panel:
    return data if isinstance(data, Panel) else Panel(data, model.subject, model.time, step=model.step)


def with_future(
    model: Specification, panel: Panel, ahead: int | Table, constants: Sequence[str], optional: Sequence[str]
) -> tuple[Panel, np.ndarray]:
    """With so many steps after each subject's last, or with a table's rows; and which rows those are.

    The new rows need every covariate and gate that is not among the `constants`, `optional` or an outcome.
    """
    if isinstance(ahead, numbers.Number):
        future = _rows_after(
            panel, np.bincount(panel.starts + panel.lengths - 1) * as_count(ahead, "ahead", 1, MOST_NEW_ROWS)
        )
    else:
        given = as_panel(model, ahead)
        panel.subjects_of(given)  # It refuses times of another kind.
        gates = set().union(*(outcome.uses for outcome in model.parsed))
        future = _frame(model, given).drop(columns=list(model.outcomes.keys() - gates), errors="ignore")
    joined = _joined(model, panel, future.assign(**{_IS_FUTURE: 1}), set(given_columns(model)) - {*constants})
    is_future = joined.column(_IS_FUTURE).notna().to_numpy()
    for name in sorted(set(given_columns(model)) - {*optional}):
        lacking = is_future & cells.is_missing(joined.column(name))
        joined.refuse_where(lacking, name, lambda row: "its future value is not known; give a table of the rows ahead")
    return joined, is_future


def leading(model: Specification) -> set[str]:
    """The outcomes that come before others in a row, as those are gated by them or exist only if measured."""
    used = set().union(*(outcome.uses for outcome in model.parsed))
    return {outcome.name for outcome in model.parsed if outcome.name in used or outcome.measures}


def given_columns(model: Specification) -> list[str]:
    """Covariates, gates, sizes and the group."""
    used = set().union(*(outcome.uses for outcome in model.parsed)) | ({model.group} if model.group else set())
    return sorted(used - {*model.outcomes, model.subject, model.time})


def is_constant(panel: Panel, column: pd.Series) -> bool:
    """Within every subject."""
    return bool((column.mask(cells.is_missing(column)).groupby(panel.codes).nunique() <= 1).all())


def _rows_after(panel: Panel, counts: np.ndarray) -> pd.DataFrame:
    """The subject and time of so many steps after each row."""
    if counts.sum() > MOST_NEW_ROWS:
        longest = int(counts.argmax())
        raise InputError(
            f"that needs {counts.sum():,} new rows, past the limit of {MOST_NEW_ROWS:,}; {counts[longest]:,} follow "
            f"{panel.subject} '{panel.subjects[panel.codes[longest]]}', {panel.time} {panel.show_row(longest)}"
        )
    rows = np.repeat(np.arange(len(counts)), counts)
    return panel.keys(
        panel.codes[rows], panel.steps[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows] + 1
    )


def _frame(model: Specification, panel: Panel) -> pd.DataFrame:
    """Under the model's spelling of each name. Its other columns stay, as results may be grouped by them."""
    used = [model.subject, model.time, *given_columns(model), *model.outcomes]
    keys = Counter(map(cells.level_key, panel.headers)) + Counter(map(cells.level_key, used))
    others = [name for name in panel.headers if keys[cells.level_key(name)] == 1]
    return panel.row_keys().assign(**{name: panel.column(name).array for name in used[2:] + others if panel.has(name)})


def _joined(model: Specification, panel: Panel, extra: pd.DataFrame, changing: Collection[str] = ()) -> Panel:
    """A column that the new rows lack is carried into them if it is constant, and not known to be `changing`."""
    table = _frame(model, panel)
    owners = pd.Index(map(cells.as_text, panel.subjects)).get_indexer(list(map(cells.as_text, extra[model.subject])))
    for name in table.columns.difference(extra.columns):
        column = table[name].mask(cells.is_missing(table[name])).groupby(panel.codes)
        is_carried = name not in {*model.outcomes, *changing} and is_constant(panel, table[name])
        extra[name] = column.first().array.take(owners if is_carried else np.full(len(extra), -1), allow_fill=True)
    for name in table.columns:  # Categories keep their order.
        if table[name].dtype == "category" and extra[name].dropna().isin(table[name].cat.categories).all():
            extra[name] = extra[name].astype(table[name].dtype)
    return as_panel(model, pd.concat([table, extra], ignore_index=True))
