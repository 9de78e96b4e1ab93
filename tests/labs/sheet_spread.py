"""What guessing and copying earn on exercise sheets. For a class of 200: python3 -m tests.labs.sheet_spread 200"""

import sys
from collections import Counter
from statistics import mean

from tests.labs import conftest  # noqa: F401 (it finds labkit)
from tests.labs.sheet_solver import solve

# isort: split
from labkit.exercises import pages, sheets
from labkit.exercises.kinds import KINDS
from labkit.roster import Student


def draw_class(size):
    students = [Student(f"Student {number}", f"s{number}") for number in range(size)]
    return [sheets.draw_sheet(b"the secret of the measurements", student, list(KINDS)) for student in students]


def solve_class(drawn):
    """Each sheet's solutions from its page alone, which must be those of its key."""
    solved = [solve(pages.sheets_page([sheet], "")) for sheet in drawn]
    for sheet, solutions in zip(drawn, solved):
        key = {label: str(part.answer) for label, part in sheet.parts().items()}
        assert {label: solution.answer for label, solution in solutions.items()} == key, sheet.name
    return solved


def earnings(solved, labels):
    """The share of these parts' points that goes to someone who copies a classmate's answers, who writes the commonest
    answers of the whole class, and who points at the commonest places on the page."""
    size = len(solved)
    answers = [Counter(each[label].answer for each in solved).values() for label in labels]
    places = [Counter(each[label].place for each in solved).values() for label in labels]
    copying = mean(sum(count * (count - 1) for count in counts) / (size * (size - 1)) for counts in answers)
    return copying, mean(max(counts) / size for counts in answers), mean(max(counts) / size for counts in places)


def labels_by_kind(solved):
    return {kind: [label for label in solved[0] if label[0] == str(number)] for number, kind in enumerate(KINDS, 1)}


if __name__ == "__main__":
    everyone = solve_class(draw_class(int(sys.argv[1])))
    print("The key agrees with every sheet.\nkind        copying  commonest answer  commonest place")
    for name, its_labels in (labels_by_kind(everyone) | {"all": list(everyone[0])}).items():
        print("{:<10}{:>9.1%}{:>18.1%}{:>17.1%}".format(name, *earnings(everyone, its_labels)))
    pairs = [(one, other) for place, one in enumerate(everyone) for other in everyone[:place]]
    most = max(sum(one[label].answer == other[label].answer for label in one) for one, other in pairs)
    print(f"The most answers that two sheets share: {most} of {len(everyone[0])}")
