"""Sheets and the key as HTML. A page needs no other file, and has no script."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from labkit.exercises import pictures
from labkit.exercises.sheets import Sheet, labelled

# By this, marking knows a sheet that was handed in by mistake.
GENERATOR = '<meta name="generator" content="Mini-Kafka exercises">'

_HOW_TO_ANSWER = (
    "This sheet is yours alone: other sheets have other answers. Each part is worth one point. Hand in plain text, "
    "with a line for each part: its label, a colon, and your answer, as in <code>1a: ...</code> Put commas between "
    "the numbers of a list. Give one answer and no working; an answer with a second guess in it gets nothing."
)


def sheets_page(sheets: Sequence[Sheet], round_name: str) -> str:
    """One sheet to hand out, or all of them to print."""
    title = _title("exercises", round_name)
    body = "".join(_sheet(sheet, title) for sheet in sheets)
    return _page(f"{title}: {sheets[0].name}" if len(sheets) == 1 else title, body)


def key_page(sheets: Sequence[Sheet], round_name: str) -> str:
    """For each student, every answer with its explanation."""
    title = _title("answer key", round_name)
    body = f"<h1>{escape(title)}</h1>\n"
    for sheet in sheets:
        rows = []
        for number, question in enumerate(sheet.questions, 1):
            rows.append([pictures.heading(f"{number}. {question.title}", 3)])
            for label, part in labelled(number, question).items():
                reason = pictures.cell(f"{part.asks} {part.explanation}")
                rows.append([pictures.cell(label), pictures.cell(part.answer, "answer"), reason])
        body += f"<section><h2>{_who(sheet)}</h2>\n{pictures.table('key', rows)}</section>\n"
    return _page(title, body)


def _sheet(sheet: Sheet, title: str) -> str:
    """The name is beside every question, so that a loose page finds its owner."""
    html = f"<article>\n<h1>{escape(title)}: <bdi>{escape(sheet.name)}</bdi></h1>\n<p>{_HOW_TO_ANSWER}</p>\n"
    for number, question in enumerate(sheet.questions, 1):
        rows = [
            [pictures.heading(label), pictures.cell(part.asks), pictures.cell(style="blank")]
            for label, part in labelled(number, question).items()
        ]
        html += f"<section>\n<h2>{number}. {escape(question.title)} <small>{_who(sheet)}</small></h2>\n"
        html += f"{question.body}{pictures.table('parts', rows)}</section>\n"
    return html + "</article>\n"


def _who(sheet: Sheet) -> str:
    """The key tells namesakes apart, and is the name of the sheet's file."""
    return f"<bdi>{escape(sheet.name)}</bdi> ({escape(sheet.student_key)})"


def _title(what: str, round_name: str) -> str:
    return f"Mini-Kafka {what}, {round_name}" if round_name else f"Mini-Kafka {what}"


def _page(title: str, body: str) -> str:
    style = Path(__file__).with_name("sheet.css").read_text(encoding="utf-8")
    return (
        f'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{GENERATOR}\n'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}</title>\n<style>\n{style}</style>\n</head>\n<body>\n{body}</body>\n</html>\n"
    )
