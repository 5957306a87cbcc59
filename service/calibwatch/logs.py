"""One JSON object a line on standard error, from this program and its libraries alike.

No thread ever waits for its line to be written: what a full disk or an unread pipe does not take is dropped.
"""

import logging
import os
import queue
import threading
import time

import structlog

LINES_WAITING = 2000
FLUSH_SECONDS = 1
_STANDARD_ERROR = 2


class Writer(logging.Handler):
    """Writes to the descriptor itself: a stream's lock, held by a stuck write, would hold up the exit."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self.dropped = 0
        self._lines: queue.Queue[bytes] = queue.Queue(LINES_WAITING)
        threading.Thread(target=self._write, args=(descriptor,), name="log-writer", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(f"{self.format(record)}\n".encode())
        except Exception:
            self.dropped += 1

    def flush(self) -> None:
        deadline = time.monotonic() + FLUSH_SECONDS
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.01)

    def _write(self, descriptor: int) -> None:
        while True:
            line = self._lines.get()
            try:
                while line:
                    line = line[os.write(descriptor, line) :]
            except OSError:
                self.dropped += 1
            self._lines.task_done()


def configure(level: str) -> Writer:
    steps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*steps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    writer = Writer(_STANDARD_ERROR)
    renderer = structlog.processors.JSONRenderer()
    writer.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=steps))
    logging.basicConfig(level=logging.WARNING, handlers=[writer], force=True)
    logging.getLogger("calibwatch").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: logging.error("a thread failed", exc_info=failure.exc_value)
    return writer
