"""Compile the numba kernels while the image is built, by replaying small models that drift."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from calibwatch.worker.warm_up import warm_up, warm_up_offsets

ROWS = 6000


def events(model, field, classes):
    random = np.random.default_rng(0)
    for row in range(ROWS):
        logits = random.normal(0, 1.5, classes)
        sharpness = 1 if row < ROWS // 3 else 0.3
        outcome = int(np.argmax(sharpness * logits + random.gumbel(size=classes)))
        output = logits.tolist() if field == "logits" else logits[1] - logits[0]
        common = {"model": model, "id": row, "timestamp": 1e9 + row}
        yield common | {field: output, "segments": {"half": row % 2}}
        yield common | {"outcome": outcome}


with tempfile.TemporaryDirectory() as folder:
    files = []
    for model, field, classes in (("binary", "logit", 2), ("classes", "logits", 3)):
        files.append(Path(folder, f"{model}.jsonl"))
        files[-1].write_text("\n".join(map(json.dumps, events(model, field, classes))))
    # Not from the source tree, whose calib_core would be imported and cached in place of the installed one.
    subprocess.run([sys.executable, "-m", "calibwatch", "replay", *files], cwd=folder, check=True)
warm_up()
warm_up_offsets()
