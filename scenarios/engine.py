"""The engine without a store or a socket, driven through the same records and bytes as in the service."""

import itertools

import msgspec
import numpy as np

from calibwatch.engine.partition import Partition
from calibwatch.engine.records import Command, Configure, Events, Record, Tick
from calibwatch.formats.codec import decode, encode
from calibwatch.intake.decode import columns_of, decode_events
from calibwatch.intake.validate import Rules, validate
from calibwatch.settings import ModelSettings, Policies
from calibwatch.views.over_time import history_view
from calibwatch.views.plain import to_json
from calibwatch.views.reports import report_view
from calibwatch.views.status import status_view

START = 1_700_006_400.0  # a midnight
DAY = 86400


class Engine:
    def __init__(self, downtime_after_seconds=None, **settings):
        self.policies = Policies(
            default=ModelSettings(**settings), downtime_after_seconds=downtime_after_seconds
        )
        self.partition = Partition.fresh(self.policies)
        self.now, self.log, self.stored = START, [], {}
        self._keys = itertools.count()

    def send(self, events, at=None):
        return self.take(decode_events(to_json(events)), at)

    def send_columns(self, at=None, **columns):
        return self.take(columns_of(msgspec.json.decode(to_json(columns))), at)

    def take(self, columns, at=None):
        self.now = self.now if at is None else float(at)
        batch, rejections = validate(columns, Rules(self.partition.policies, 100, 300, {}), self.now)
        if len(batch):
            self._apply(Events(self.now, batch, key=self._key()))
        return rejections

    def tick(self, at):
        self.now = float(at)
        self._apply(Tick(self.now))

    def play(self, requests):
        """Each is a time and columns. A column ``shop`` is a segment."""
        for at, columns in requests:
            assert not self.send_columns(at=at, **as_fields(columns))
        return self.rest()

    def rest(self):
        """Let a minute pass, which ends any delivery of labels."""
        self.tick(self.now + 61)
        return self

    def configure(self, **settings):
        self.policies = Policies(default=ModelSettings(**settings))
        self._apply(Configure(self.now, self.policies.model_dump(mode="json")))

    def command(self, action, model="default", **details):
        key = self._key()
        self._apply(Command(self.now, key, action, model, **details))
        return self.partition.results[key]

    def _key(self):
        return str(next(self._keys)).encode()

    def _apply(self, record):
        self.log.append(encode(record))
        self.read(self.log[-1:])

    def read(self, entries):
        self.partition.apply([decode(entry, Record, writable=False) for entry in entries])

    def save(self):
        changes = self.partition.save()
        self.stored = {key: value for key, value in (self.stored | changes).items() if value is not None}
        return changes

    def restart(self):
        self.save()
        self.partition = Partition.load(lambda keys: [self.stored[key] for key in keys])

    def model(self, name="default"):
        return self.partition.models[name]

    def watch(self, version=""):
        return self.model().model_versions[version].watch

    def status(self, name="default", version=""):
        return status_view(name, self.model(name), version, self.partition.policies.of(name), self.now)

    def counts(self, name="default"):
        return self.status(name, next(iter(self.model(name).model_versions), ""))["counts"]

    def history(self, window="all"):
        return history_view(self.model().model_versions[""], self.policies.default, self.now, window)

    def report(self, window="all", view="raw", segment=None, name="default", version=""):
        model = self.model(name)
        return report_view(
            model,
            model.model_versions[version],
            self.partition.policies.of(name),
            self.now,
            window,
            view,
            segment,
        )


def as_fields(columns):
    fields = {name: column for name, column in columns.items() if name != "shop"}
    return fields | ({"segments": {"shop": columns["shop"]}} if "shop" in columns else {})


def traffic(seed, size, shift=0.0, slope=1.0, mean=-1.0):
    """Scores, and outcomes whose true logit is ``slope * logit + shift``."""
    random = np.random.default_rng(seed)
    logits = random.normal(mean, 1.5, size)
    outcomes = random.random(size) < 1 / (1 + np.exp(-(slope * logits + shift)))
    return 1 / (1 + np.exp(-logits)), outcomes.astype(int)
