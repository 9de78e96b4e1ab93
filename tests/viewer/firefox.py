"""Debian's Firefox, headless. Playwright drives only its own build, so this speaks Marionette, which Firefox has in it.

A message is its length, a colon, and JSON: [0, id, name, parameters] for a command, [1, id, error, result] in reply.
"""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess

from tests.support.brokers import wait_until

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")
RIGHT_ARROW = "\ue014"  # as WebDriver writes that key

_PREFERENCES = {
    "marionette.port": 0,  # any free one
    # It must call no other host.
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
}


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._ids = itertools.count(1)
        self._read()  # its greeting
        self._command("NewSession")

    def open(self, url):
        self._command("Navigate", url=url)

    def text(self, selector):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self._command("ExecuteScript", script=script, args=[selector])["value"]

    def wait_for(self, selector, text):
        wait_until(lambda: text in self.text(selector))

    def press(self, *keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._command("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def _command(self, name, **parameters):
        data = json.dumps([0, next(self._ids), f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(data), data))
        self._stream.flush()
        _, _, error, result = self._read()
        assert error is None, error
        return result

    def _read(self):
        digits = itertools.takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), b""))
        return json.loads(self._stream.read(int(b"".join(digits))))


@contextlib.contextmanager
def firefox(profile):
    """`profile` is an empty folder."""
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines), encoding="utf-8")
    command = [PROGRAM, "--headless", "--marionette", "--no-remote", "--profile", profile, "--window-size=1280,720"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, "HOME": str(profile)}, **quiet) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            wait_until(lambda: port_file.exists() and port_file.read_text(), timeout=180)
            with socket.create_connection(("127.0.0.1", int(port_file.read_text())), timeout=180) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()
