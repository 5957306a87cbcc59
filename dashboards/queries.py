"""PromQL that stays right while a model's series move from one worker to another."""

INSTALLATION = 'job="$job", namespace="$namespace"'


def series(name: str, *matchers: str) -> str:
    return f"calibwatch_{name}{{{', '.join((INSTALLATION, *matchers))}}}"


def owned(name: str, *matchers: str, by: str = "") -> str:
    """A model's series. Two workers can both show it for one scrape, so it is never summed over them."""
    return f"max by ({by}) ({series(name, *matchers)})"


def owned_growth(name: str, *matchers: str, by: str = "", over: str = "$__rate_interval") -> str:
    """A model's counter carries on at its next owner. Per worker, ``increase`` would count some twice."""
    now = series(name, *matchers)
    return f"clamp_min(max by ({by}) ({now}) - max by ({by}) ({now} offset {over}), 0)"


def owned_rate(name: str, *matchers: str, by: str = "") -> str:
    return f"{owned_growth(name, *matchers, by=by)} / ($__rate_interval_ms / 1000)"


def worker_rate(name: str, by: str) -> str:
    return f"sum by ({by}) (rate({series(name)}[$__rate_interval]))"
