"""Where a reader is: the page's query, links from there, and the service's address for pasted commands."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

from calibwatch.connection import DEFAULT_URL

_PERIOD = ("window", "from", "to")


class Sheet(NamedTuple):
    """One page of a long table, and the links to its neighbours."""

    rows: Sequence[Any]
    first: int
    total: int
    links: dict[str, str]


@dataclass(frozen=True)
class Place:
    """Every link is a bare query, which holds under any path that a proxy serves the page at."""

    query: Mapping[str, str] = field(default_factory=dict)
    url: str = DEFAULT_URL
    tokens: frozenset[str] = frozenset()
    """The roles that need one."""

    def link(self, **changes: str | int | None) -> str:
        """This page with some parameters changed, and its tables back at their start."""
        return _link(
            {name: value for name, value in self.query.items() if not name.endswith("_page")} | changes
        )

    def link_to(self, status: Mapping[str, Any]) -> str:
        """A model version, over the same period."""
        period = {name: self.query.get(name) for name in _PERIOD}
        return _link({"model": status["model"], "model_version": status["model_version"]} | period)

    def link_to_window(self, name: str) -> str:
        return self.link(**dict.fromkeys(_PERIOD) | {"window": name})

    def sheet(self, table: str, rows: Sequence[Any], size: int) -> Sheet:
        name, last = f"{table}_page", max(math.ceil(len(rows) / size), 1)
        asked = self.query.get(name, "")
        number = min(max(int(asked), 1), last) if asked.isdecimal() and len(asked) < 10 else 1
        others = {"First": 1, "Previous": number - 1, "Next": number + 1, "Last": last}
        links = {
            label: f"{_link({**self.query, name: other})}#{table}"
            for label, other in others.items()
            if 1 <= other <= last and other != number
        }
        return Sheet(rows[(number - 1) * size : number * size], (number - 1) * size + 1, len(rows), links)


def subject_arguments(status: Mapping[str, Any]) -> str:
    """The end of a command about this model version, quoted for a POSIX shell."""
    version = [f"--model-version={status['model_version']}"] if status["model_version"] else []
    return shlex.join([*version, *["--"] * status["model"].startswith("-"), status["model"]])


def _link(query: Mapping[str, object]) -> str:
    return "?" + urlencode({name: value for name, value in query.items() if value is not None})
