"""The machinery behind scripts/lab.py.

A lab is a folder under labs/ that names some functions of the real code. Its starter is that code with their bodies
removed, so it cannot drift from the reference. Its checks drive those functions from outside, in another process.

    catalog.py       the labs, and the checks that each has
    source.py        blanking and replacing functions by name
    starter.py       the files that a student gets
    lending.py       the working code that a starter borrows; unwritten.py goes with it, and does the borrowing
    workspace.py     a student's starter: their work on a lab, and the edits that will not count
    tree.py          the code that checks run on, which is the same for `check` and `grade`
    student.py       what `check` and `try` do in a starter
    outside.py       the labs that blank nothing: a program of the student's own, or what their broker holds
    trial.py         what a check is written with
    worker.py        runs checks, in the process that holds the student's code
    runner.py        watches that process, and survives it
    report.py        results as text
    submissions.py   finding a lab's files in whatever a student handed in
    versions.py      telling work from an older starter apart from wrong work
    grades.py        the table, the CSV and Gradescope's results.json
    roster.py        who is in the class
    grading/         from an LMS's download to its gradebook
    commands.py      the command line
    exercises/       a different sheet for each student, and its marking; no starter has it
    project/         the staged tester, for a broker that is written from nothing

Left out: a sandbox, and a plagiarism detector. See docs/grading.md.
"""

from labkit.trial import Broken, Trial, check

__all__ = ["Broken", "Trial", "check"]
