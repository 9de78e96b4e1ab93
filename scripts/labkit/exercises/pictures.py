"""The pieces of a question's page. Pictures are tables, so that they scale, print in grey and can be read aloud."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

_SHADES = 6  # sheet.css has a class for each


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>\n"


def rules(*texts: str) -> str:
    return '<ul class="rules">' + "".join(f"<li>{escape(text)}</li>" for text in texts) + "</ul>\n"


def cell(text: object = "", style: str = "") -> str:
    return f'<td class="{style}">{escape(str(text))}</td>' if style else f"<td>{escape(str(text))}</td>"


def heading(text: object, columns: int = 1) -> str:
    span = f' colspan="{columns}"' if columns > 1 else ""
    return f"<th{span}>{escape(str(text))}</th>"


def box(text: object, shade: int) -> str:
    """A cell with a border. Neighbours with one `shade` look alike."""
    return cell(text, f"box shade{shade % _SHADES}")


def table(style: str, rows: Iterable[Iterable[str]], caption: str = "") -> str:
    """`rows` holds what `cell`, `heading` and `box` return."""
    title = f"<caption>{escape(caption)}</caption>" if caption else ""
    return f'<table class="{style}">{title}\n' + "".join(f"<tr>{''.join(row)}</tr>\n" for row in rows) + "</table>\n"


def log_boxes(log: Sequence[int], width: int) -> list[str]:
    """A box for each record, showing its term or epoch, and then empty cells up to `width`."""
    return [box(term, term) for term in log] + [cell(style="gap")] * (width - len(log))


def logs(by_name: Mapping[str, Sequence[int]], counted_in: str, first: int) -> str:
    """Logs one above the other. `first` is the offset or index of the first record that is shown."""
    width = max(map(len, by_name.values()))
    ruler = [heading(counted_in), *(heading(first + column) for column in range(width))]
    return table("logs", [ruler, *([heading(name), *log_boxes(log, width)] for name, log in by_name.items())])
