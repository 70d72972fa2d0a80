"""The scale, sign and rotation of states, which no data can tell, where the model leaves them open."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mrss_jax.components.entries import Entry
from mrss_jax.components.names import spelling
from mrss_jax.inference.search import Estimates
from mrss_jax.study import Study

_WEAK = 0.2  # of the strongest loading
_PRECISE = 4  # standard errors


class Pins:
    """A state gets the units of its anchor, the loading that is held at 1, or at its value in `start`."""

    def __init__(self, study: Study, start: Mapping[str, float], anchors: Mapping[int, Entry] | None = None) -> None:
        self._study, self._start, table = study, start, study.parameters
        self._held = [entry for entry, value in zip(table.entries, table.fixed, strict=True) if abs(value) > 0]
        self._free = [entry for entry, is_free in zip(table.entries, table.free, strict=True) if is_free]
        self.anchors: dict[int, Entry] = {}
        self.values: dict[str, float] = {}
        self.notes: list[str] = []
        for state, name in enumerate(study.model.states):
            if any(_powers(entry, state) for entry in self._held):
                continue
            if options := self._loadings(state):
                self.anchors[state] = anchor = (anchors or {}).get(state, options[0])
                self._hold(anchor, 1.0, f"to set the scale and sign of {name}")
            elif noise := [entry for entry in self._free if (entry.array, entry.index) == ("noise", (state, state))]:
                self._hold(noise[0], 1.0, f"to set the scale of {name}")
        if study.model.transition == "full":
            self._pin_rotations()

    def stronger(self, estimates: Estimates, free: np.ndarray, signal_sd: np.ndarray) -> "Pins | None":
        """Other anchors, if a fit shows that one hardly loads on its state: the rest would be ratios to noise."""
        study, named, anchors = self._study, self._study.parameters.named(estimates.values), dict(self.anchors)
        se = dict(zip(np.array(list(named))[free], np.sqrt(np.diag(estimates.covariance)), strict=True))

        def strength(entry: Entry) -> float:
            return abs(named[entry.name]) * np.sqrt(np.mean(study.regressor(entry) ** 2)) / signal_sd[entry.index[0]]

        for state, anchor in self.anchors.items():
            best = max(self._loadings(state), key=strength)
            if strength(anchor) < _WEAK * strength(best) and not abs(named[best.name]) > _PRECISE * se.get(
                best.name, 0
            ):
                anchors[state] = best
        return None if anchors == self.anchors else Pins(study, self._start, anchors)

    def mirrors(self) -> dict[int, np.ndarray]:
        """For each state whose sign is open, the signs that turn the parameters into those of its mirror image."""
        table = self._study.parameters
        return {
            state: np.where(table.free, [(-1.0) ** _powers(entry, state) for entry in table.entries], 1.0)
            for state in range(len(self._study.model.states))
            if state not in self.anchors
            and self._loadings(state)
            and not any(_powers(own, state) % 2 for own in self._held)
        }

    def reported(self, estimates: Estimates, free: np.ndarray) -> Estimates:
        """A state scaled by a variance could be its own mirror image, so its first loading is made positive."""
        table, signs, notes = self._study.parameters, np.ones(len(free)), list(self.notes)
        for state, mirror in self.mirrors().items():
            first = self._loadings(state)[0]
            notes.append(f"{first.name} is taken as positive, to set the sign of {self._study.model.states[state]}.")
            signs *= mirror if estimates.values[table.entries.index(first)] < 0 else 1.0
        both = np.outer(signs[free], signs[free])
        return replace(
            estimates,
            values=estimates.values * signs,
            covariance=estimates.covariance * both,
            robust_covariance=estimates.robust_covariance * both,
            pinned=list(self.values),
            notes=notes + estimates.notes,
        )

    def _loadings(self, state: int) -> list[Entry]:
        """The free ones, best first: a Gaussian outcome that anchors no other state makes the best anchor."""
        taken = {entry.index[0] for entry in self._held if entry.array == "loadings"}
        taken |= {entry.index[0] for other, entry in self.anchors.items() if other < state}
        own = [entry for entry in self._free if entry.array == "loadings" and entry.index[1] == state]
        outcomes = self._study.outcomes
        return sorted(own, key=lambda entry: (entry.index[0] in taken, not outcomes[entry.index[0]].family.is_gaussian))

    def _pin_rotations(self) -> None:
        """With a full transition, a state can absorb any multiple of another's loadings that it has room for."""
        model = self._study.model
        room = {state: {entry.index[::2]: entry for entry in self._loadings(state)} for state in self.anchors}
        for state, anchor in self.anchors.items():
            for other in self.anchors:
                can_mix = not {model.states[state], model.states[other]} & set(model.random_effects)
                # Independent noise already rules out half of the ways for two states to mix.
                is_open = (
                    other != state
                    if model.noise == "full"
                    else other > state and room[other].keys() <= room[state].keys()
                )
                if can_mix and is_open and room[state].keys() <= room[other].keys():
                    entry = room[other][anchor.index[::2]]
                    if entry.index != self.anchors[other].index:
                        self._hold(entry, 0.0, f"to tell {model.states[other]} from {model.states[state]}")

    def _hold(self, entry: Entry, value: float, reason: str) -> None:
        """In every group, unless the groups share a parameter that carries the state's scale from one to the others."""
        is_linked = value != 0 and any(own.group is None and _powers(own, entry.index[1]) for own in self._free)
        for own in (
            [entry]
            if is_linked
            else [own for own in self._free if (own.array, own.index) == (entry.array, entry.index)]
        ):
            names = spelling(own.name), spelling(own.shared_name or own.name)
            given = next((start for name, start in self._start.items() if spelling(name) in names), 0.0)
            self.values[own.name] = float(given or value)
            self.notes.append(f"{own.name} is held at {self.values[own.name]:g}, {reason}.")


def _powers(entry: Entry, state: int) -> int:
    """How many times a parameter is multiplied or divided by a factor that rescales this state."""
    if entry.array == "loadings":
        return int(entry.index[1] == state)
    if entry.array == "transition":
        return entry.index.count(state) % 2
    return entry.index.count(state) if entry.array in ("drift", "noise", "initial_mean", "initial_variance") else 0
