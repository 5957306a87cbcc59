#!/opt/calibwatch/bin/python
"""numba reads only a cache that it can also write, so the kernels compiled into the image are copied out.

Not a shell script: dash drops variables that have a dot in their name, as Kafka's options do.
"""

import os
import shutil
import sys
from pathlib import Path

prefix = Path(__file__).parents[1]
for kernel in (prefix / "kernels").rglob("*.nb?"):
    copy = Path(os.environ["NUMBA_CACHE_DIR"], kernel.relative_to(prefix / "kernels"))
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(kernel, copy)
os.execv(prefix / "bin/calibwatch", ["calibwatch", *sys.argv[1:]])
