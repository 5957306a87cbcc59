"""``calibwatch send``: a file into a running service."""

import time
import uuid
from functools import partial
from typing import TYPE_CHECKING, Any

from calibwatch.cli.file_options import File, reads_files
from calibwatch.cli.remote import DEFAULT_URL, Remote, Token, Url
from calibwatch.errors import CalibwatchError, OverloadedError, UnavailableError

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions

RETRY_PAUSES_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 30, 30)


@reads_files
def send(file: File, options: "ReadOptions", url: Url = DEFAULT_URL, token: Token = None) -> None:
    """Send a file's events to a running service, oldest first."""
    from calibwatch.files import Problems, read_events
    from calibwatch.files.batches import batches, in_time_order, one_table
    from calibwatch.files.progress import progress_bar

    accepted = done = 0
    with Remote(url, token) as remote, Problems() as problems:
        remote.request("GET", "/healthz")
        table = in_time_order(one_table(read_events(file, options, problems), problems))
        with progress_bar("Sending", wanted=table.height > 100_000) as show:
            for lines, body in batches(table):
                try:
                    answer = _post(remote, body, indexes_of=problems.classes)
                except CalibwatchError as error:
                    raise CalibwatchError(
                        f"{error} (stopped after {done:,} of {table.height:,} rows; "
                        "events that have an id can be sent again safely)"
                        if done
                        else str(error)
                    ) from None
                accepted += answer["accepted"]
                for rejected in answer["rejected"]:
                    problems.add(file, lines[rejected["index"]], rejected["reason"])
                done += len(lines)
                show(done / table.height)
    if not accepted:
        raise CalibwatchError("no event was accepted")
    print(f"The service accepted {accepted:,} event{'s' * (accepted > 1)}.")


def _post(remote: Remote, body: bytes, **params: tuple[str, ...]) -> Any:
    """Every try has the same key, so a batch whose answer was lost counts once."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
    post = partial(remote.request, "POST", "/v1/batches", content=body, headers=headers, params=params)
    for pause in RETRY_PAUSES_SECONDS:
        try:
            return post()
        except (OverloadedError, UnavailableError):
            time.sleep(pause)
    return post()
