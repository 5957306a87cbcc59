"""Names that people give to the two fields whose absence no error would show."""

import re
from collections.abc import Iterable

_LIKE = {
    "model": re.compile(r"(ml)?model(name|id|key)?"),
    "timestamp": re.compile(
        r"(event|prediction|request|inference|log)?(ts|time|timestamp|datetime|date)(ms|utc)?"
        r"|(created|predicted|scored|logged|occurred)(at|on|time)"
    ),
}
FIELDS = tuple(_LIKE)


def near_miss(field: str, names: Iterable[str]) -> str | None:
    """The first name that probably means the field."""
    return next((name for name in names if _LIKE[field].fullmatch(re.sub(r"[\W_]", "", name.lower()))), None)
