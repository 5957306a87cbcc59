"""The service end to end, beside its peers, in one run: python -m benchmarks.service [SECTION...]

Needs Linux, redis-server and wrk. The join, the durable store and drift testing are always on.
"""

import argparse
import os

from benchmarks.service.commands import first_run, history
from benchmarks.service.drive import STORES
from benchmarks.service.features import features
from benchmarks.service.requests import requests
from benchmarks.service.scale import ids, queries, writes
from benchmarks.service.throughput import paths, shapes
from benchmarks.service.workers import takeover, workers

SECTIONS = {
    each.__name__: each
    for each in (
        paths,
        shapes,
        requests,
        ids,
        queries,
        writes,
        workers,
        takeover,
        first_run,
        history,
        features,
    )
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--events", type=int, default=2_000_000)
parser.add_argument("--ids", type=int, default=20_000_000)
parser.add_argument("--rows", type=int, nargs="+", default=[50_000_000], help="for history")
parser.add_argument("--store", choices=STORES, default="sqlite", help="for ids and queries")
parser.add_argument("--pathway", metavar="PYTHON", help="a Python that has Pathway, to time it too")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - SECTIONS.keys():
    parser.error(f"no such section: {', '.join(unknown)}")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would parse every library again
for section in arguments.sections or SECTIONS:
    SECTIONS[section](arguments)
