"""The ways in which students hand in a lab, each with the score and the status that it should get."""

import codecs
import io
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple

from labkit.catalog import Files


class Material(NamedTuple):
    """What one student has to choose from. No two students have the same answers, byte for byte."""

    starter: Files  # of this lab and another, so that it has borrowed code
    right: Files
    wrong: Files
    wrong_score: int


class Uploads(NamedTuple):
    """One student's files in the order of uploading, without folders, since not every LMS takes those."""

    files: Files
    score: int = 100
    status: str = "graded"
    typed: bool = False  # they typed into the LMS's text box as well


def zipped(files: Files) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files: Files, compression: str) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:  # type: ignore[call-overload]
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def named(pattern: str, files: Files) -> Files:
    """The pattern may use {path}, {name}, {stem} and {place}."""
    paths = [PurePosixPath(name) for name in files]
    return {
        pattern.format(path=path, name=path.name, stem=path.stem, place=place): files[str(path)]
        for place, path in enumerate(paths, 1)
    }


def whole_starter(m: Material) -> Uploads:
    return Uploads({"lab.zip": zipped(named("my lab/{path}", m.starter | m.right))})


def _untouched(m: Material) -> Files:
    return {name: m.starter[name] for name in m.right}


def _from_windows(m: Material) -> Uploads:
    files = {name.replace("/", "\\"): codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n") for name, data in m.right.items()}
    return Uploads({"Lab.ZIP": zipped(files)})


def _from_macos(m: Material) -> Uploads:
    litter = named("__MACOSX/lab/{path}", m.wrong) | {"lab/.DS_Store": b"\0"}
    return Uploads({"Archive.zip": zipped(named("lab/{path}", m.right) | litter)}, typed=True)


def _two_versions(m: Material) -> Uploads:
    other = {name: data + b"VERSION = 2\n" for name, data in m.right.items()}
    return Uploads({"both.zip": zipped(named("a/{path}", m.right) | named("b/{path}", other))}, 0, "unclear")


HABITS: list[Callable[[Material], Uploads]] = [
    lambda m: Uploads(named("{name}", m.right), typed=True),
    lambda m: Uploads(named("{stem}-1.py", m.right), status="late"),
    lambda m: Uploads({}, 0, "missing"),
    lambda m: Uploads(named("{name}", m.wrong), m.wrong_score),
    lambda m: Uploads({"starter.zip": zipped(m.starter)} | named("{name}", m.right)),
    lambda m: Uploads({"outer.zip": zipped({"inner.tar.gz": tarred(m.right, "gz")})}),
    lambda m: Uploads({"lab.zip": zipped(m.right)[:200]}, 0, "unclear"),
    lambda m: Uploads({"starter.zip": zipped(m.starter)}, 0),
    whole_starter,
    _from_windows,
    _from_macos,
    _two_versions,
    lambda m: Uploads(named("{name}", _untouched(m)) | named("{stem} (1).py", m.right)),
    lambda m: Uploads(named("answer{place}.py", m.right) | {"notes.pdf": b"%PDF-1.4"}),
    lambda m: Uploads(named("{name}.txt", m.right)),
    lambda m: Uploads({"lab.tar-1.gz": tarred(named("./{path}", m.wrong), "gz")}, m.wrong_score, "late"),
    lambda m: Uploads({"lab.tar.xz": tarred(named("../../{path}", m.right), "xz")}),
    lambda m: Uploads({"lab.tar.bz2": tarred(m.right | named("backup/{path}", m.wrong), "bz2")}),
    lambda m: Uploads({"essay.docx": zipped({"word/document.xml": b"Sorry"})}, 0),
    lambda m: Uploads(named("{name}", {name: data + b"def (" for name, data in m.right.items()}), 0),
    lambda m: Uploads({}, 0, typed=True),
]
