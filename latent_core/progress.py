"""A fit's iterations: their limit, their trace, and a bar for whoever is waiting."""

from typing import Literal

from tqdm.auto import tqdm

Status = Literal["converged", "iteration limit", "not finite", "objective fell", "stalled"]


def new_bar(title: str, show: bool | None, total: int | None = None, unit: str = "it") -> tqdm:
    """By default it shows in a terminal or a notebook, and not in a log file."""
    return tqdm(total=total, desc=title, unit=unit, disable=None if show is None else not show, leave=False)


class Progress:
    def __init__(self, start: float, most: int, show: bool | None, title: str = "fitting") -> None:
        self.trace, self.most = [float(start)], most
        self._bar = new_bar(title, show, most)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    @property
    def left(self) -> int:
        return self.most + 1 - len(self.trace)

    @property
    def is_spent(self) -> bool:
        return self.left <= 0

    def record(self, objective: float) -> None:
        self.trace.append(float(objective))
        self._bar.set_postfix_str(f"objective {objective:.3f}", refresh=False)
        self._bar.update()
