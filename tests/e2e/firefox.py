"""Headless Firefox, driven by its own Marionette protocol, which needs no driver program."""
import json
import socket
from pathlib import Path

from harness import PATIENCE, spawn, wait_until

PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "ui.prefersReducedMotion": 1}


class Firefox:
    """Its profile is in the current folder, and the harness ends its process."""

    def __init__(self):
        profile = Path("firefox").resolve()
        profile.mkdir()
        (profile / "user.js").write_text("".join(
            f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items()))
        with open(profile / "log", "w") as log:
            spawn("env", f"HOME={profile}", "firefox-esr", "--headless", "--marionette",
                  "--offline", "--no-remote", "--profile", profile, stdout=log, stderr=log)
        port = profile / "MarionetteActivePort"
        wait_until(lambda: port.exists() and port.read_text(), "Firefox")
        self.stream = socket.create_connection(
            ("127.0.0.1", int(port.read_text())), timeout=PATIENCE).makefile("rwb")
        self.receive()
        self.call("NewSession")
        self.call("SetWindowRect", width=1280, height=900)

    def receive(self):
        size = b""
        while not size.endswith(b":"):
            size += (byte := self.stream.read(1))
            assert byte, "Firefox has ended"
        return json.loads(self.stream.read(int(size[:-1])))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%b" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self.receive()
        assert not error, error
        return result.get("value")

    def script(self, source, *arguments):
        return self.call("ExecuteScript", script=source, args=arguments)

    def open(self, path):
        self.call("Navigate", url=Path(path).resolve().as_uri())
        wait_until(lambda: self.script("return document.body.dataset.ready"), "the page")

    def texts(self, selector):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def drag(self, selector, start, end):
        """Each point is in pixels from the element's corner. Equal ones make a click."""
        area = self.script("return document.querySelector(arguments[0]).getBoundingClientRect()"
                           ".toJSON()", selector)
        first, last = ({"type": "pointerMove", "x": round(area["x"] + x), "y": round(area["y"] + y)}
                       for x, y in (start, end))
        self.call("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": [
            first, {"type": "pointerDown", "button": 0},
            last, {"type": "pointerUp", "button": 0}]}])

    def keys(self, text):
        self.call("PerformActions", actions=[{"type": "key", "id": "keys", "actions": [
            {"type": way, "value": key} for key in text for way in ("keyDown", "keyUp")]}])
