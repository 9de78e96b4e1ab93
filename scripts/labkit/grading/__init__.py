"""Grading a class: from the download, as an LMS gives it, to a gradebook that it takes back.

    archives.py     unpacking within limits, and listing every file of a student's uploads
    downloads.py    who handed in what, going by the names that each LMS gives to files
    classlist.py    one row for each student, from the download and the roster
    gradebook.py    the roster with a column of grades, in the form that its LMS reads
    assignment.py   the options and the closing files that every kind of grading shares

Those know nothing of labs, and serve the project and the exercises too. These two are the command `grade` for labs:

    batch.py        running many students' checks at once, and not running any twice
    command.py      the command itself

docs/grading.md has the layouts, and where each is documented.
"""
