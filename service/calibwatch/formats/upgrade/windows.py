"""Upgrades the windows."""

from calibwatch.formats.convert import carried
from calibwatch.formats.v1 import model as v1
from calibwatch.formats.v2 import windows as v2


def upgrade_bucket(old: v1.Bucket) -> v2.Bucket:
    return carried(old, v2.Bucket)
