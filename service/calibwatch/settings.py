"""Settings: defaults, then the TOML file, then ``CALIBWATCH_*`` variables, then flags."""

import base64
import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from calib_core.refit_methods import RefitMethod
from calib_core.thresholds import checked_thresholds
from calibwatch.errors import CalibwatchError
from calibwatch.intake.mapping import FeedSettings
from calibwatch.intake.schema import MAX_SEGMENT_DIMENSIONS

TICK_SECONDS, TICKS_TO_DOWNTIME = 2, 2.5
AUDIT_RETENTION_SECONDS = 2557 * 86400  # seven years
SERVICE, CONFIG, ADMIN, ANONYMOUS = RESERVED_ACTORS = ("calibwatch", "config", "admin", "anonymous")
"""In the audit log: the service itself, its config, the holder of admin_token, and a caller without one."""
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)([smhdw])")
_COUNT_WINDOW = re.compile(r"last_([1-9]\d{0,8})")


def duration_seconds(text: str) -> float | None:
    """``"90m"`` is 5400; None if the text is no duration."""
    match = _DURATION.fullmatch(text)
    return float(match[1]) * _UNIT_SECONDS[match[2]] if match else None


def window_count(name: str) -> int | None:
    """``"last_500"`` is 500; None for any other kind of window."""
    match = _COUNT_WINDOW.fullmatch(name)
    return int(match[1]) if match else None


def _to_seconds(value: object) -> object:
    if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
        seconds = duration_seconds(value)
        if seconds is None:
            raise ValueError(f"expected seconds or a duration such as 90m or 30d, got {value!r}")
        return seconds
    return value


def _check_window(name: str) -> str:
    if name != "all" and not window_count(name) and not 1 <= (duration_seconds(name) or 0) < math.inf:
        raise ValueError(f"expected a duration such as 24h, a count such as last_10000, or all; got {name!r}")
    return name


def _check_classes(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) == 1 or len(set(names)) != len(names):
        raise ValueError("expected two or more different labels")
    return names


def _check_dimensions(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_SEGMENT_DIMENSIONS or not all(name and ":" not in name for name in names):
        raise ValueError(f'expected up to {MAX_SEGMENT_DIMENSIONS} segment dimensions, such as ["carrier"]')
    return tuple(dict.fromkeys(names))


def _check_url(url: str) -> str:
    """A template such as ``http://$(POD_IP):8750`` cannot know to put an IPv6 address in brackets."""
    url = re.sub(r"(?<=//)([0-9a-fA-F]*:[0-9a-fA-F.]*:[0-9a-fA-F:.]*)(?=:\d+/?$)", r"[\1]", url)
    parts = urlsplit(url)
    if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
        raise ValueError("expected a URL such as http://10.0.0.7:8750")
    return url


def _check_actor(name: str) -> str:
    if name.lower() in RESERVED_ACTORS or not (name.strip() and name.isprintable() and len(name) <= 100):
        raise ValueError(f"expected a name of up to 100 characters, other than {', '.join(RESERVED_ACTORS)}")
    return name


Seconds = Annotated[float, BeforeValidator(_to_seconds), Field(ge=0, le=3650 * 86400)]


class ModelSettings(BaseModel):
    """What can be set for all models at the top of the file, or for one under ``[models.NAME]``."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    classes: Annotated[tuple[str, ...], AfterValidator(_check_classes)] = ()
    horizon: Annotated[Seconds, Field(ge=1)] = 30 * 86400
    maturity: Seconds = 0
    missing_means_negative: bool = False
    labels_are_unbiased: bool = False
    sample_rate: float = Field(1.0, gt=0, le=1)

    windows: tuple[Annotated[str, AfterValidator(_check_window)], ...] = Field(
        ("1h", "24h", "7d", "30d", "last_10000", "all"), min_length=1, max_length=16
    )
    bins: Annotated[Literal[2, 3, 4, 5, 10, 15, 20], BeforeValidator(int)] = 10
    binning: Literal["auto", "width", "mass", "logit"] = "auto"
    thresholds: Annotated[tuple[float, ...], AfterValidator(checked_thresholds)] = ()

    tolerance: float = Field(0.05, ge=0, le=1)
    events_per_false_alarm: float = Field(1e6, ge=1000)
    time_per_false_alarm: Seconds = 30 * 86400
    refit: Literal["auto", "approve", "off"] = "auto"
    refit_methods: tuple[RefitMethod, ...] = ()
    min_time_between_versions: Seconds = 0
    calibrate_by: Annotated[tuple[str, ...], AfterValidator(_check_dimensions)] = ()

    max_ids: int = Field(25_000_000, ge=1, le=1_000_000_000)
    max_segments: int = Field(256, ge=0, le=10_000)
    window_memory_mb: float = Field(64, gt=0)
    metrics: Literal["full", "lean"] = "full"

    @model_validator(mode="after")
    def _check_label_rules(self) -> Self:
        if self.missing_means_negative and self.labels_are_unbiased:
            raise ValueError("missing_means_negative and labels_are_unbiased cannot both be true")
        if self.maturity > self.horizon:
            raise ValueError("maturity cannot be longer than horizon, after which ids are forgotten")
        return self


class Policies(BaseModel):
    """The settings of every model: all that the engine's decisions depend on besides its log."""

    default: ModelSettings = ModelSettings()
    overrides: dict[str, ModelSettings] = {}
    downtime_after_seconds: float | None = None
    """While rows wait, a live log gets ticks. A longer gap in it is time when the service was down."""

    def of(self, model: str) -> ModelSettings:
        return self.overrides.get(model, self.default)

    def classes_of(self, models: list[str]) -> list[tuple[str, ...]]:
        overrides, default = self.overrides, self.default.classes
        return [overrides[name].classes if name in overrides else default for name in models]


class KafkaSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    brokers: str
    topics: tuple[str, ...] = Field(min_length=1)
    group: str = "calibwatch"
    options: dict[str, SecretStr] = {}


class WebhookSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    url: SecretStr
    secret: SecretStr

    def key(self) -> bytes:
        secret = self.secret.get_secret_value()
        return base64.b64decode(secret[6:] + "==") if secret.startswith("whsec_") else secret.encode()

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            HttpUrl(self.url.get_secret_value())
        except ValueError:
            raise ValueError("url must start with https:// or http://, and name a host") from None
        if len(self.key()) < 16:
            raise ValueError("secret must have at least 16 characters")
        return self


class Settings(BaseSettings, ModelSettings):
    model_config = SettingsConfigDict(env_prefix="CALIBWATCH_", env_nested_delimiter="__", extra="forbid")

    store: SecretStr = SecretStr("sqlite:///calibwatch.db")
    partitions: int = Field(16, ge=1, le=1024)
    redis_min_replicas: int = Field(0, ge=0)
    lease: Annotated[Seconds, Field(ge=1)] = 8
    checkpoint_interval: Annotated[Seconds, Field(gt=0)] = 30

    host: str = "127.0.0.1"
    port: int = Field(8750, ge=0, le=65535)
    advertise_url: Annotated[str, AfterValidator(_check_url)] | None = None
    read_token: SecretStr | None = None
    ingest_token: SecretStr | None = None
    admin_token: SecretStr | None = None
    admin_tokens: dict[Annotated[str, AfterValidator(_check_actor)], SecretStr] = {}
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    streams: tuple[str, ...] = ("calibwatch:events",)
    stream_url: SecretStr | None = None
    kafka: KafkaSettings | None = None
    feeds: dict[str, FeedSettings] = {}

    webhook: WebhookSettings | None = None
    audit_retention: Annotated[float, BeforeValidator(_to_seconds), Field(ge=86400)] = AUDIT_RETENTION_SECONDS
    audit_surplus_mb: float = Field(256, gt=0)

    max_body_mb: float = Field(16, gt=0)
    max_backlog_mb: float = Field(128, gt=0)
    id_memory_mb: float = Field(2048, gt=0)
    max_models: int = Field(2000, ge=1)
    max_clock_skew: Seconds = 300

    models: dict[str, dict[str, Any]] = {}

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Only what ``load_settings`` passes in, so that it alone decides which source wins."""
        return (init_settings,)

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * 2**20)

    def policies(self) -> Policies:
        shared = {name: getattr(self, name) for name in ModelSettings.model_fields}
        overrides = {name: shared | own for name, own in self.models.items()}
        downtime = TICKS_TO_DOWNTIME * TICK_SECONDS
        values = {"default": shared, "overrides": overrides, "downtime_after_seconds": downtime}
        return Policies.model_validate(values)


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Read and validate every source. Flags that are None were not given."""
    try:
        from_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
    except (OSError, ValueError) as error:
        raise CalibwatchError(f"cannot read the config {config}: {error}") from None
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    try:
        variables = EnvSettingsSource(Settings)()
        if "://" in str(
            variables.get("port")
        ):  # Kubernetes sets it in every pod beside a Service of our name.
            del variables["port"]
        settings = Settings(**_merged(from_file, variables) | given)
        settings.policies()
    except SettingsError as error:
        raise CalibwatchError(f"bad settings: {error}; lists and tables are written as JSON") from None
    except ValidationError as error:
        raise CalibwatchError("bad settings: " + "; ".join(map(describe_problem, error.errors()))) from None
    return settings


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    tables = (key for key in base if isinstance(base[key], dict) and isinstance(over.get(key), dict))
    return base | over | {key: _merged(base[key], over[key]) for key in tables}


def describe_problem(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"])).replace("overrides.", "models.", 1)
    plainer = {"extra_forbidden": "no such setting", "tuple_type": 'expected a list, such as ["a"] or [0.5]'}
    message = plainer.get(problem["type"], problem["msg"])
    return f"{key}: {message}".removeprefix(": ").replace("Value error, ", "")
