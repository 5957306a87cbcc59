"""Errors whose text is written for the person who caused them."""


class CalibwatchError(Exception):
    """The command line prints it without a traceback; the API answers with ``status``."""

    status = 422


class NotFoundError(CalibwatchError):
    status = 404


class ConflictError(CalibwatchError):
    """The request is well formed, but the model's state does not allow it."""

    status = 409


class TooLargeError(CalibwatchError):
    status = 413


class OverloadedError(CalibwatchError):
    """Nothing was stored; the same request can be sent again."""

    status = 429


class UnavailableError(CalibwatchError):
    """The store or another worker did not answer, or cannot write. A write may or may not have applied."""

    status = 503


class DamagedStateError(CalibwatchError):
    """Stored state fails its checksum or comes from a newer release. It must be left as it is."""

    status = 500
