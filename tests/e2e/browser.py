"""Headless Chromium, and the exported page as a user sees it."""
import contextlib
import json
import os
import shutil
from pathlib import Path

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from harness import PATIENCE, need

ROW_HEIGHT = 20
LANE_HEIGHT = 22
GUTTER, MARGIN = 190, 14
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage",
         "--host-resolver-rules=MAP * ~NOTFOUND", "--force-prefers-reduced-motion"]


@contextlib.contextmanager
def chromium():
    need("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        driver.set_page_load_timeout(PATIENCE)
        yield driver


class Page:
    def __init__(self, driver, path, size=(1280, 800), dark=False, scale=1):
        self.driver = driver
        self.url = Path(path).resolve().as_uri()
        driver.get("about:blank")
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": False})
        driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [
            {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}]})
        self.problems(), self.requests()
        driver.get(self.url)
        self.ready_ms = self.wait()

    def wait(self):
        """Returns the milliseconds from the start of loading until the graph was drawn."""
        def ready(_):
            assert "cannot be shown" not in self.text("#facts"), self.text("#facts")
            return self.script("return document.body.dataset.ready")

        return int(WebDriverWait(self.driver, PATIENCE, poll_frequency=0.05).until(ready))

    def script(self, source, *arguments):
        return self.driver.execute_script(source, *arguments)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def text(self, selector):
        return self.texts(selector)[0]

    def rows(self):
        return self.script("return [...document.querySelectorAll('tbody tr')]"
                           ".map(row => [...row.cells].map(cell => cell.textContent))")

    def click(self, selector):
        self.find(selector).click()

    def choose(self, selector, start):
        menu = Select(self.find(selector))
        menu.select_by_visible_text(next(o.text for o in menu.options if o.text.startswith(start)))

    def keys(self, *keys, holding=None):
        chain = ActionChains(self.driver, duration=0)
        if holding:
            chain.key_down(holding).send_keys(*keys).key_up(holding).perform()
        else:
            chain.send_keys(*keys).perform()

    def mouse(self, *steps):
        """Each step is a point to move to, "down" or "up"."""
        chain = ActionChains(self.driver, duration=0)
        for step in steps:
            if isinstance(step, str):
                getattr(chain.w3c_actions.pointer_action, f"pointer_{step}")()
            else:
                chain.w3c_actions.pointer_action.move_to_location(*map(round, step))
        chain.perform()

    def control_wheel(self, point, pixels):
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {
            "type": "mouseWheel", "x": point[0], "y": point[1], "deltaX": 0, "deltaY": pixels,
            "modifiers": 2})

    def point(self, depth, across):
        """In a row of the flame graph, part of the way across."""
        area = self.find("#flame").rect
        return area["x"] + across * area["width"], area["y"] + (depth + 0.5) * ROW_HEIGHT

    def frame_at(self, depth, across):
        self.mouse(self.point(depth, across))
        return self.text("#tip .name") if self.find("#tip").is_displayed() else None

    def color_at(self, depth, across):
        return self.script("const [canvas, y, x] = arguments; return [...canvas.getContext('2d')"
                           ".getImageData(x * canvas.width, y, 1, 1).data]",
                           self.find("#flame"), depth * ROW_HEIGHT + 3, across)

    def time_point(self, part, lane=None):
        """Part of the way along the strip; or along a row of the timeline, near its bottom."""
        area = self.find("#strip").rect
        y = area["y"] + 30 if lane is None else self.find("#lanes").rect["y"] + (
            lane + 0.8) * LANE_HEIGHT
        return area["x"] + GUTTER + part * (area["width"] - GUTTER - MARGIN), y

    def drag_time(self, start, end, lane=None):
        self.mouse(self.time_point(start, lane), "down", self.time_point(end, lane), "up")

    def tip_at(self, part, lane):
        """The tip's lines, and the frames of its stack."""
        self.mouse(self.time_point(part, lane))
        return self.texts("#tip > :not(.stack)"), self.texts("#tip .stack div :first-child")

    def lane_color(self, part, lane):
        """The name that the page's style has for the colour there, or None."""
        x, y = self.time_point(part, lane)
        return self.script("""const [x, y] = arguments, lanes = document.querySelector('#lanes');
            const pixel = lanes.getContext('2d').getImageData(
                x, y - lanes.getBoundingClientRect().top, 1, 1).data.slice(0, 3);
            const color = '#' + [...pixel].map(part => part.toString(16).padStart(2, 0)).join('');
            return ['running', 'runnable', 'waiting', 'stall'].find(
                name => styleOf(name) == color)""", x, y)

    def chips(self):
        return self.texts(".chip")

    def travel(self, steps):
        """Through the browser's history."""
        self.driver.execute_async_script(
            "addEventListener('popstate', () => arguments[1](), {once: true});"
            "history.go(arguments[0])", steps)

    def reload(self):
        self.driver.refresh()
        self.wait()

    def clipboard(self):
        """What pasting gives."""
        field = self.script("const field = document.createElement('textarea');"
                            "field.onkeydown = event => event.stopPropagation();"
                            "document.body.append(field); field.focus(); return field")
        self.keys("v", holding=Keys.CONTROL)
        return self.script("arguments[0].remove(); return arguments[0].value", field)

    def problems(self):
        """Since the last call: exceptions, and whatever the page's own policy refused."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["level"] == "SEVERE"]

    def requests(self):
        """Since the last call."""
        events = (json.loads(entry["message"])["message"]
                  for entry in self.driver.get_log("performance"))
        return [event["params"]["request"]["url"] for event in events
                if event["method"] == "Network.requestWillBeSent"]
