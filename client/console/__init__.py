"""The tools behind `python3 -m client`, one module each. They are thin: the library does the work.

A tool has `configure(parser, shared)`, which declares its options and sets `run`. Data goes to standard output and
everything else to standard error, so the tools work in pipes. Read topics.py first, then produce.py with lines.py,
consume.py, groups.py and shell.py. Left out: any parsing of values, such as CSV or JSON; a value is its line's bytes.
"""

__all__: list[str] = []
