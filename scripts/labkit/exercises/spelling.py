"""Reading one typed answer. Spelling is forgiven, and doubt is not.

Every word must be understood: as a number, as a name that the question offers, or as a word that adds nothing, such as
"offset". So "about 12" and "not torn" are never taken for "12" and "torn", though no list could hold every such word.
"""

import re
import unicodedata

from labkit.exercises.question import Answer, Part

_LONGEST = 300
_LONGEST_RANGE = 100

_HEDGES = {
    "?",
    "/",
    "~",
    "or",
    "maybe",
    "perhaps",
    "either",
    "possibly",
    "probably",
    "guess",
    "might",
    "unsure",
    "think",
}
_IDLE = {
    *("the", "it", "its", "is", "are", "at", "of", "in", "to", "and", "only", "answer", "number"),
    *("node", "nodes", "offset", "offsets", "index", "byte", "bytes", "position", "relative", "entry", "entries"),
    *("partition", "partitions", "step", "rule", "high", "watermark", "hw", "hwm", "log", "end", "back"),
    *("next", "record", "line", "owns", "gets", "from", "there"),
}
_NOTHING = {"none", "nobody", "nothing", "empty"}
_UNITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_TEENS = ("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen")
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS + _TEENS)} | dict(zip(_TENS, range(20, 100, 10)))

_PUNCTUATION = set(".,;:=&#()[]{}\"'`*_-“”‘’、。")
_RANGE = ("-", "..", "...", "to", "through")
_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|\S")


class Unclear(Exception):
    """Why some text is not one answer."""


def read_answer(text: str, part: Part) -> Answer:
    """What the text says, right or wrong. This looks at the form of the part's answer, and never at its value."""
    if len(text) > _LONGEST:
        raise Unclear("it is far longer than an answer")
    text = _plain(text)
    if not part.is_list:
        text = re.sub(r"(?<![\d,.])([1-9])[,.' ](\d{3})(?![\d,])", r"\1\2", text)  # 1,234
    tokens = [token for token in _TOKEN.findall(text) if token not in part.echoes]
    if hedge := next((token for token in tokens if token in _HEDGES), None):
        raise Unclear(f'"{hedge}" makes it a guess, or more than one answer')
    if re.search(r"(^|[,;:=(]\s*|[a-z] )-\d", text):
        raise Unclear("it has a negative number")
    if part.is_list and re.search(r"\d.*[(\[]|[)\]].*\d", text):
        raise Unclear("only some of the list is in brackets")

    if not part.answer.numbers:
        return Answer(name=_name([token for token in tokens if token not in _PUNCTUATION], part))
    numbers, words = _numbers_and_words(tokens)
    name = _name(words, part) if part.names else ""
    unknown = [word for word in words if not part.names and word not in _IDLE]
    if unknown and set(unknown) <= _NOTHING and not numbers:
        return Answer()
    if unknown:
        raise Unclear(f'"{unknown[0]}" was not understood')
    if not numbers:
        raise Unclear("it has no number")
    if len(set(numbers)) > 1 and not part.is_list:
        raise Unclear("it has several numbers, and one was asked for")
    return Answer(tuple(sorted(set(numbers))), name)


def may_be_an_answer(text: str, part: Part) -> bool:
    """Whether a line could change the answer before it. "Thanks" could not."""
    tokens = set(_TOKEN.findall(_plain(text)))
    names = {word for name, others in part.names.items() for each in (name, *others) for word in each.lower().split()}
    telling = _HEDGES | _NOTHING | _NUMBER_WORDS.keys() | {"no", "not"} | (names - _IDLE)
    return any(token[0].isdecimal() or _corrected(token) in telling for token in tokens)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold().strip().rstrip("!")
    text = re.sub("[\N{HYPHEN}-\N{HORIZONTAL BAR}\N{MINUS SIGN}]", "-", text)
    text = re.sub(r"->|=>|\N{RIGHTWARDS ARROW}|\bit['’]s\b", " ", text)
    return re.sub(r"\b[np](?=\d)", "", text)  # n3 is node 3, and p3 partition 3


def _numbers_and_words(tokens: list[str]) -> tuple[list[int], list[str]]:
    numbers: list[int] = []
    words = []
    since_number = ""  # the punctuation, and the words of a range, since the last number
    previous = ""  # how that number was written; or "range", if it ended one
    for token in map(_corrected, tokens):
        value = _value(token)
        if value is None:
            if token in _PUNCTUATION or token in (*_RANGE, "and"):
                since_number += token
            else:
                words.append(token)
            continue
        if previous in _TENS and since_number in ("", "-") and token in _UNITS[1:10]:
            numbers[-1] += value  # twenty-one
        elif numbers and since_number in _RANGE:
            if previous == "range" or not 0 < value - numbers[-1] <= _LONGEST_RANGE:
                raise Unclear(f"{numbers[-1]} to {value} could be a range or two numbers; put commas in a list")
            numbers += range(numbers[-1] + 1, value + 1)
            token = "range"
        else:
            numbers.append(value)
        since_number = ""
        previous = token
    if numbers and since_number.endswith(_RANGE) and tokens[-1] in (*_RANGE, "."):
        raise Unclear("it trails off, as if more were to come")
    return numbers, words


def _value(token: str) -> int | None:
    if not token[0].isdecimal():
        return _NUMBER_WORDS.get(token)
    whole, _, fraction = token.partition(".")
    if fraction.strip("0"):  # a spreadsheet may write 12 as 12.0
        raise Unclear(f"{token} is not a whole number")
    return int(whole)


def _corrected(word: str) -> str:
    """The one known word that is a slip of the finger away, if any. Short words are too like each other for that."""
    known = _HEDGES | _IDLE | _NUMBER_WORDS.keys()
    if word in known or not word.isalpha():
        return word
    alike = [other for other in known if len(other) >= 5 and other[0] == word[0] and abs(len(other) - len(word)) < 2]
    near = [other for other in alike if _slips(word, other) == 1]
    is_idle = bool(near) and set(near) <= _IDLE
    return min(near) if len(near) == 1 or is_idle else word


def _name(words: list[str], part: Part) -> str:
    """The one name on offer that these words spell, with up to one slip in six letters."""
    typed = _squeezed(words)
    matches = []
    for name, others in part.names.items():
        spellings = [_squeezed(each.lower().split()) for each in (name, *others)]
        if any(_slips(typed, spelling) <= max(len(spelling) // 6, len(spelling) > 3) for spelling in spellings):
            matches.append(name)
    if len(matches) != 1:
        raise Unclear(f"it is not exactly one of these: {', '.join(part.names)}")
    return matches[0]


def _squeezed(words: list[str]) -> str:
    return "".join(word for word in words if word not in _IDLE)


def _slips(typed: str, meant: str) -> int:
    """How many letters were added, dropped, changed, or swapped with the next: the edit distance."""
    rows = [list(range(len(meant) + 1))]
    for i, letter in enumerate(typed, 1):
        above, row = rows[-1], [i]
        for j, wanted in enumerate(meant, 1):
            fewest = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (letter != wanted))
            if i > 1 and j > 1 and letter == meant[j - 2] and typed[i - 2] == wanted:
                fewest = min(fewest, rows[-2][j - 2] + 1)
            row.append(fewest)
        rows.append(row)
    return rows[-1][-1]
