"""The offline tools: `python3 -m storage dump|verify|repair <path>`.

They read with the broker's own parsers and judge a torn tail by its own rule, so they cannot disagree with it.

    files.py    what a path stands for, and reading a segment that a running broker may replace
    dump.py     records, batches, index entries and state, as JSON lines
    verify.py   sorts what it finds into damage and what is harmless
    repair.py   acts on those findings. The only tool that writes.
    progress.py the progress line on a terminal
    inspect.py  for the dashboard: where in an open log a record lies

Left out: repair does not fetch lost records from another replica. A cluster does that by itself.
"""
