"""What the heading of a column in a table of phases says that it holds, and in which unit."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from surgtwin.inputs.text import plain

TIMES = ("start", "end", "duration")

# Patterns are of headings with no case, accents or punctuation.
_UNITS = {
    "ms": "ms|msec|millis|milliseconds?",
    "s": "s|secs?|seconds?|ssmsec|sek|sekunden|secondes",
    "min": "min|mins|minutes?|minuten",
    "h": "h|hours?|hh?mm",
    "mm:ss": "mm?ss|minsec",
    "hh:mm:ss": "hh?mmss(ms|ff)?|hms|timecode|tc",
    "frames": "frames?(number|index)?",
    "pal": "pal",
    "pal50": "pal50(fps)?",
    "ntsc": "ntsc(dropframe)?",
}
_UNIT = "|".join(f"(?P<unit{number}>{pattern})" for number, pattern in enumerate(_UNITS.values()))
_BEFORE = "phase|step|time|frame|(temps|heure|hora)de"
_TIMED = {
    "start": "start|begin|beginning|from|onset|debut|depart|beginn|anfang|von|inicio|inizio",
    "end": "end|stop|to|until|finish|fin|ende|bis|fine|fim",
    "duration": "duration|length|duree|dauer|duracion|durata",
    "time": "time|timestamp|temps|zeit|zeitpunkt|tiempo|tempo|",
}
_NAMED = {
    "phase": "phase(name)?",
    "label": "(surgical)?(phase|step|stage)(name|label)?|label(name)?|annotation|fase|etape|schritt",
    "behavior": "behaviou?r",
    "Frame": "frame",
    "case": "(case|video|file|recording|operation|patient|observation)(id|name|no|number)?|fall|cas",
    "origin": "origin",
    "track": "tier|behaviou?ralcategory",
    # BORIS's:
    "kind": "behaviou?rtype|status",
    "subject": "subject",
    "offset": "timeoffsets",
    "recording_s": "mediadurations?|totallength",
}


class Heading(NamedTuple):
    """Says what a column holds. Both fields are empty where the heading does not tell."""

    role: str = ""
    unit: str = ""


@lru_cache(maxsize=4096)
def heading(cell: str) -> Heading:
    """Return what a heading such as `Start (min)`, `Begin Time - ss.msec` or `Étape` says."""
    text = plain(re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", cell)))
    for role, pattern in _NAMED.items():
        if re.fullmatch(pattern, text):
            return Heading(role)
    for role, pattern in _TIMED.items() if text else ():
        before = f"({_BEFORE})?" if role in TIMES else ""
        if found := re.fullmatch(f"{before}({pattern})(time|zeit)?((in|en)?({_UNIT}))?", text):
            unit = next((unit for number, unit in enumerate(_UNITS) if found[f"unit{number}"]), "")
            if len(text) > 2 or not unit:  # A column called H may be anything.
                return Heading(role, "frames" if text.startswith("frame") else unit)
    return Heading()
