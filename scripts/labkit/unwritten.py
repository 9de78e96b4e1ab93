"""Says which functions are still to be written. A starter's broker calls this first, since it may not get far."""

import json
import re
import sys
from pathlib import Path


def announce() -> None:
    root = Path(__file__).resolve().parent
    for name in json.loads((root / "starter.json").read_bytes())["files"]:
        text = (root / name).read_text(encoding="utf-8", errors="replace")
        if functions := re.findall(r'^ +raise NotImplementedError\("(\S+) is not written yet', text, re.MULTILINE):
            print(f"Not written yet, in {name}: {', '.join(functions)}.", file=sys.stderr)
            print("Whatever needs one will fail with its name. See: python3 scripts/lab.py check", file=sys.stderr)
