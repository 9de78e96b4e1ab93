"""Exercise sheets: a different one for each student, made from runs of the real rules. See docs/exercises.md.

Only instructors use this folder. No starter has it, and nothing in a starter needs it.

    question.py     a question, its parts and their answers
    kinds/          a module for each kind of question
    stages.py       the Raft nodes and the scratch logs on which those run the rules
    pictures.py     tables and pictures, which sheet.css lays out
    sheets.py       from the secret to a student's sheet, and the key that is kept for marking
    pages.py        sheets and the key as HTML
    labels.py       finding which text answers which part
    spelling.py     reading one answer, however it is spelled
    handed_in.py    the text in each student's files, or in a table of responses
    marking.py      one student's marks, and their explanations
    results.py      the class's marks, as files and as a table
    commands.py     the command line
"""

import sys

from labkit.catalog import ROOT

# The rest of the kit runs the four packages only in other processes. Questions are drawn in this one.
if str(ROOT) not in sys.path:
    sys.path.insert(0, str(ROOT))
