"""Run the tests, in a virtual environment that this script makes for itself.

python3 scripts/run_tests.py                 the plain suite; a test whose tool is missing is skipped
python3 scripts/run_tests.py --all           also ruff, mypy, ESLint and the slow tests; nothing may skip
python3 scripts/run_tests.py tests/storage   anything else is passed on to pytest
"""

import configparser
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def requirements(extras: list[str]) -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    return [line for extra in extras for line in setup["options.extras_require"][extra].split()]


def prepare(wanted: list[str]) -> None:
    record = VENV / "installed.txt"  # written last, so that an interrupted install is done again
    usable = record.exists() and PYTHON.exists()
    installed = record.read_text(encoding="utf-8").split() if usable else []
    if set(wanted) <= set(installed):
        return
    print(f"Installing {', '.join(wanted)} into {VENV.name}", flush=True)
    if not usable and subprocess.call([sys.executable, "-m", "venv", "--clear", str(VENV)]):
        sys.exit("error: cannot make a virtual environment; on Debian or Ubuntu, install python3-venv")
    if run("pip", "install", "--quiet", "--disable-pip-version-check", *wanted):
        sys.exit("error: pip could not install the test tools; the first run needs the network")
    record.write_text("\n".join(sorted({*installed, *wanted})), encoding="utf-8")


def run(module: str, *arguments: str) -> int:
    return subprocess.call([str(PYTHON), "-m", module, *arguments], cwd=ROOT)


def lint_scripts() -> int:
    """ESLint on the pages' JavaScript, in the version that .ci/eslint/ pins."""
    npm = shutil.which("npm")
    if npm is None:
        print("error: ESLint needs Node.js 18.18 or later, and there is no npm on PATH")
        return 1
    install = [npm, "ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"]
    folder = ROOT / ".ci" / "eslint"
    return subprocess.call(install, cwd=folder) or subprocess.call([npm, "run", "--silent", "lint"], cwd=folder)


def run_in_two_halves() -> int:
    """The plain suite as two processes, which nearly halves the wait. The second one's report follows the first's."""
    command = [str(PYTHON), "-m", "pytest", "-q", "--ignore=tests/broker"]
    with tempfile.TemporaryFile("w+", errors="replace") as report:
        with subprocess.Popen(command, cwd=ROOT, stdout=report, stderr=subprocess.STDOUT) as second:
            first_status = run("pytest", "-q", "tests/broker")
        report.seek(0)
        print(report.read(), end="")
    return first_status or second.returncode


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    everything = "--all" in arguments
    prepare(requirements(["test", "dev"] if everything else ["test"]))
    checks = [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"]] if everything else []
    failed = [" ".join(check) for check in checks if run(*check)]
    if everything and lint_scripts():
        failed.append("eslint")
    status = run("pytest", "-q", *arguments) if arguments else run_in_two_halves()
    if status:
        failed.append("pytest")
    if failed:
        print(f"FAILED: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
