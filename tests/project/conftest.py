"""scripts/ is not a package, so its `labkit` is found as scripts/lab.py finds it."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))
