"""Time away from the app, which can begin in any state and says nothing about it.

After a logged day a user leaves with some probability, for g days or more with probability
1 / (1 + g / 60). Otherwise they go on logging at their daily rate. So the longer a silence lasts,
the likelier it is that they are away, and the less each further blank day counts against a state.

That holds exactly while the daily rate stays the same. A user who was quiet after a pregnancy, and
whose cycles resume within the silence, has not been away all that time. `restart` corrects for it.
"""

from hsmm_jax.components.parameters import Values, libraries

_TYPICAL_ABSENCE = 60


def _parts(days: Values, rate: Values, leaving: Values) -> tuple[Values, Values, Values]:
    """P(so many blank days) by staying and by leaving, and the daily rate of return."""
    xp = libraries(days, rate)[0]
    returning = xp.minimum(1 / (_TYPICAL_ABSENCE + 1 + days), rate)
    return (1 - leaving) * xp.exp(days * xp.log1p(-rate)), leaving / (1 + days / _TYPICAL_ABSENCE), returning


def away(days: Values, rate: Values, leaving: Values) -> Values:
    """P(away | so many blank days)"""
    staying, gone, _ = _parts(days, rate, leaving)
    return gone / (staying + gone)


def presence(days: Values, rate: Values, leaving: Values) -> Values:
    """The factor by which so many blank days lower the chance of logging today."""
    staying, gone, returning = _parts(days, rate, leaving)
    return (staying + gone * returning / rate) / (staying + gone)


def restart(so_far: Values, to_come: Values, log_follows: Values, rate: Values, leaving: Values) -> Values:
    """The likelihood of the blank days to come as a new silence, over that as the rest of the old one."""

    def chance(days: Values, ended: Values) -> Values:
        staying, gone, returning = _parts(days, rate, leaving)
        return ended * (staying * rate + gone * returning) + (1 - ended) * (staying + gone)

    return chance(to_come, log_follows) * chance(so_far, 0) / chance(so_far + to_come, log_follows)
