"""Apple Health's `export.xml`, or the zip that holds it, read a piece at a time.

Several versions of iOS write a file that is not well-formed XML, and nearly all of it is about other
things. So the few records that matter are found by their type, and only those are parsed.
"""

import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path
from typing import IO, Any

import pandas as pd

from latent_core.errors import InputError, naming

_PIECE = 1 << 22
_LONGEST_PERIOD = 120  # days that one record may cover
# By type: our column, and what the end of each value means. Of several on one day, the later in this order counts.
_CATEGORIES: dict[str, tuple[str, dict[str, str | None]]] = {
    "MenstrualFlow": (
        "bleeding",
        {"None": "none", "Light": "light", "Unspecified": "medium", "Medium": "medium", "Heavy": "heavy"},
    ),
    "IntermenstrualBleeding": ("bleeding", {"": "spotting"}),
    "OvulationTestResult": (
        "LH",
        {
            "Indeterminate": None,
            "Negative": "neg",
            "EstrogenSurge": "neg",
            "Positive": "pos",
            "LuteinizingHormoneSurge": "pos",
        },
    ),
    "CervicalMucusQuality": (
        "mucus",
        {"Dry": "none", "Sticky": "sticky", "Creamy": "creamy", "EggWhite": "very_fertile", "Watery": "very_fertile"},
    ),
    "PregnancyTestResult": ("preg", {"Indeterminate": None, "Negative": "neg", "Positive": "pos"}),
}
_RANKS = ["none", "neg", "pos", "spotting", "light", "medium", "heavy", "sticky", "creamy", "very_fertile"]
_WANTED = re.compile(rb"TypeIdentifier(?:%s|BasalBodyTemperature)[\"']" % "|".join(_CATEGORIES).encode())


def read_apple_health(path: Path) -> pd.DataFrame:
    """A row per date, as the record's own clock shows it. A day's first temperature counts."""
    days: dict[date, dict[str, Any]] = {}
    with naming(f"cannot read {path}"):
        try:
            with _opened(path) as stream:
                for record in _records(stream):
                    _enter(record, days)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(str(getattr(error, "strerror", None) or error)) from None
        if not days:
            raise InputError("it has no record of bleeding, mucus, basal temperature or tests")
    columns = ["bleeding", "LH", "mucus", "temp", "preg", "first_day"]
    table = pd.DataFrame(days.values(), pd.DatetimeIndex(list(days), name="date"), columns)
    return table.sort_index().reset_index()


def _opened(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".xml":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:  # The file's name follows the phone's language.
        members = [own for own in archive.infolist() if own.filename.endswith(".xml") and "cda" not in own.filename]
        if not members:
            raise InputError("a zip file must be an Apple Health export, and this one holds no export.xml")
        return archive.open(max(members, key=lambda member: member.file_size))


class _Record(HTMLParser):
    """One record's attributes, by their names in lower case, and its metadata."""

    def __init__(self, text: bytes) -> None:
        super().__init__()
        self.fields: dict[str | None, Any] = {}
        self.feed(text.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "record":
            self.fields.update(found.items())
        elif tag == "metadataentry":
            self.fields.setdefault(found.get("key"), found.get("value"))


def _records(stream: IO[bytes]) -> Iterator[dict[str | None, Any]]:
    rest = b""
    while True:
        piece = stream.read(_PIECE)
        text = rest + piece
        end = len(text)
        if piece:  # The last record may go on in the next piece.
            end = max(text.rfind(b"<Record "), len(text) - _PIECE // 2, 0)
        for match in _WANTED.finditer(text, 0, end):
            start, following = text.rfind(b"<", 0, match.start()), text.find(b"<Record ", match.end())
            if text.startswith(b"<Record", start):
                yield _Record(text[start : following if 0 < following < start + 8192 else start + 8192]).fields
        if not piece:
            break
        rest = text[end:]
    if b"</HealthData>" not in text:
        raise InputError("it is cut short, or is not the export.xml of Apple Health")


def _enter(record: dict[str | None, Any], days: dict[date, dict[str, Any]]) -> None:
    kind, value = record["type"].partition("Identifier")[2], record.get("value") or ""
    try:
        start = datetime.fromisoformat(record["startdate"].replace(" +", "+").replace(" -", "-"))
        end = (
            datetime.fromisoformat(record["enddate"].replace(" +", "+").replace(" -", "-"))
            if "enddate" in record
            else start
        )
        if kind == "BasalBodyTemperature":
            degrees = {"degF": float(value), "degC": float(value)}[record["unit"]]  # The range tells them apart.
            day = days.setdefault(start.date(), {})
            if degrees and start.time() < day.get("clock", datetime.max.time()):
                day.update(temp=degrees, clock=start.time())
            return
        column, meanings = _CATEGORIES[kind]
        (level,) = (level for ending, level in meanings.items() if value.endswith(ending))
        # One record may cover a whole period. A whole day often ends at the next one's first second.
        is_long = kind == "MenstrualFlow" and end - start > timedelta(1)
        length = ((end - timedelta(seconds=1)).date() - start.date()).days + 1 if is_long else 1
        if length > _LONGEST_PERIOD:
            raise ValueError
    except (KeyError, TypeError, ValueError):
        shown = ", ".join(f"{name} {record.get(name)!r}" for name in ("startdate", "enddate", "value", "unit"))
        raise InputError(f"a {kind} record makes no sense: {shown}") from None
    for offset in range(length if level else 0):
        day = days.setdefault(start.date() + timedelta(offset), {})
        day[column] = max(str(level), day.get(column, "none"), key=_RANKS.index)
    if record.get("HKMenstrualCycleStart") in ("1", "true"):
        days.setdefault(start.date(), {})["first_day"] = True
