"""Real files with their labels as late and as batched as people get them, run through `replay`."""

import io
import tempfile
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from calib_core.scores import to_logits
from calibwatch.files import Problems, ReadOptions
from calibwatch.replay import Replay
from calibwatch.settings import Settings

HOUR, DAY = 3600, 86400
BINARY_FILES = (
    "flights_hgb.csv.gz",
    "california_rf.csv.gz",
    "elec2_hgb.csv.gz",
    "bank_marketing_hgb.csv.gz",
    "nba_538.csv",
    "mlb_538.csv.gz",
    "commits_rf.csv.gz",
    "cifar10_resnet110_toplabel.csv",
    "tampere_pop.csv",
    "niamey_precip.csv",
    "help_hosmer_lemeshow.csv",
)
CLASS_FILES = ("soccer_538_3class.csv.gz", "cifar10_vgg.csv.gz")


def nightly(times):
    """At 09:00 UTC, for the day that ended at 06:00."""
    return ((times - 6 * HOUR) // DAY + 1) * DAY + 9 * HOUR


LABELS = {
    "at once": lambda table: table["timestamp"],
    "as they came": lambda table: table.get_column("outcome_timestamp", default=None),
    "nightly": lambda table: nightly(table["timestamp"]),
    "a week late": lambda table: nightly(table["timestamp"]) + 7 * DAY,
}


@dataclass(frozen=True)
class Delivered:
    """Rows in order of prediction, with when each label became known."""

    table: pl.DataFrame

    @property
    def logits(self):
        binary = "score" in self.table.columns
        return to_logits((self.table["score"] if binary else self.table.select(r"^p\d+$")).to_numpy())

    @property
    def outcomes(self):
        return self.table["outcome"].to_numpy()

    @property
    def predicted_at(self):
        return self.table["timestamp"].to_numpy()

    @property
    def known_at(self):
        return self.table["outcome_timestamp"].to_numpy()

    @property
    def dimensions(self):
        return tuple(name.removeprefix("segments.") for name in self.table.select("^segments.*$").columns)

    @property
    def segments(self):
        """A number for each value of each dimension."""
        names = [f"{each}:" + self.table[f"segments.{each}"] for each in self.dimensions]
        numbers = pl.concat(names).rank("dense").to_numpy()
        return np.ascontiguousarray(numbers.reshape(len(names), -1).T, np.int64)

    def replayed(self, **settings):
        """What `replay --json` prints of the model, and what each row was served."""
        longest = float(np.max(self.known_at - self.predicted_at))
        settings = Settings(**{"horizon": max(30 * DAY, longest * 4 / 3)} | settings)
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()), Problems() as problems:
            self.table.write_parquet(path := Path(folder) / "events.parquet")
            run = Replay(settings, problems, keep_served=True)
            run.run([path], ReadOptions())
        served = pl.concat(run.served()).select("^served.*$").to_numpy()
        return run.results()["models"]["default"], served[:, 0] if served.shape[1] == 1 else served


def delivered(path, labels):
    """None if the file does not say when its labels came."""
    table = pl.read_csv(path, try_parse_dates=True)
    if not table["timestamp"].dtype.is_numeric():
        table = table.with_columns(pl.col("timestamp").dt.epoch("s"))
    known_at = LABELS[labels](table)
    table = table.select("id", "timestamp", "outcome", r"^(score|p\d+|segments\..*)$")
    return None if known_at is None else Delivered(table.with_columns(outcome_timestamp=known_at))
