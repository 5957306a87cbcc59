"""Log predictions and outcomes, and calibrate scores, from inside a model server.

On the request path, ``model`` checks the values and puts a row in the ``outbox``. Two background threads
do the rest: ``sender`` posts the rows, and ``maps`` keeps each model's calibrator current.
"""

from calibwatch.client.client import Client
from calibwatch.client.model import Calibrated, Model
from calibwatch.client.outbox import Stats

__all__ = ["Calibrated", "Client", "Model", "Stats"]
