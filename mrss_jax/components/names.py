"""Parameters' names: `y~a:state`, `kind[one,other]`, and either of them with `@level` for one group's own."""

import re

_SYMMETRIC = "noise", "covariance", "initial_covariance"


def spelling(name: str) -> tuple[str, ...]:
    """What stays the same when spaces are added, or a product's or covariance's parts change places."""
    name = re.sub(r"\s*([~:,@\[\]])\s*", r"\1", name.strip())
    stem, level = split_group(name)
    group = () if level is None else ("@", level)
    if indexed := re.fullmatch(r"(\w+)\[([^~]*)\]", stem):
        labels = indexed[2].split(",")
        return indexed[1], *(sorted(labels) if indexed[1] in _SYMMETRIC else labels), *group
    outcome, _, term = stem.partition("~")
    return f"{outcome}~", *sorted(term.split(":")), *group


def split_group(name: str) -> tuple[str, str | None]:
    """An @ inside brackets belongs to a category's level."""
    found = re.fullmatch(r"((?:[^@\[]|\[[^\]]*\])*)@(.*)", name, re.DOTALL)
    return (found[1], found[2]) if found else (name, None)
