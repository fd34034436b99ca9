"""Source lines and source text on the page, in Chromium."""
import base64
import gzip
import re
from pathlib import Path

from selenium.webdriver import Keys

from export_cases import HOSTILE
from harness import cc, ringside
from pages import table
from written import Written

SHOP = "shop.py:main_[j]@1+1;shop.py:pay_[j]@10"


def shop():
    """`pay` runs on line 11, calls itself from 12, and sleeps on 14."""
    trace = Written(off_cpu=True)
    trace.sample(f"{SHOP}+1", 100).sample(f"{SHOP}+2;shop.py:pay_[j]@10+2;shop.py:pay_[j]@10+1", 60)
    trace.sample(f"{SHOP}+2;libc.so:memcpy", 40).idle(300)
    trace.wait(f"{SHOP}+4;libc.so:nanosleep", running=200, blocked=250, runnable=50).save()


def lines(page, function):
    """Each line's self and total share, and its text, by its number."""
    if function:
        page.click(f"tbody tr:nth-child({list(table(page)).index(function) + 1})")
    rows = page.script("return [...document.querySelectorAll('.line:not(.faint)')]"
                       ".map(line => [...line.children].map(part => part.textContent))")
    return {int(number): (own, total, text) for own, total, number, text in rows}


def contents():
    packed = re.search(rb"<script id=data [^>]*>([^<]*)", Path("page.html").read_bytes())[1]
    return gzip.decompress(base64.b64decode(packed))


def test_a_runtime_has_lines_with_no_flag(export):
    shop()
    page = export()
    assert lines(page, "pay_[j]")[12] == ("20.00%", "50.00%", "")
    page.click("[value=all-frames]")
    assert lines(page, None) == {
        11: ("80.00%", "80.00%", ""), 12: ("", "50.00%", ""), 14: ("", "", "")}
    page.keys("2")
    assert lines(page, None)[14] == ("", "100.00%", "") and page.texts(".hottest .place") == ["14"]
    assert page.tip_at(0.6, lane=0)[1][1] == "pay_[j]" and "shop.py:14" in page.text("#tip")
    page.keys("1")
    page.drag_time(0.21, 0.31)
    assert lines(page, None)[12] == ("", "100.00%", "")
    page.keys(Keys.ESCAPE, Keys.ESCAPE)
    page.mouse(page.point(1, 0.5), "down", "up")
    assert lines(page, None) == {2: ("", "100.00%", "")}
    assert not lines(page, "memcpy") and "--lines" in page.text("#line-list")


def test_source_text_is_harmless_and_only_on_request(export):
    shop()
    hostile = list(HOSTILE.items())[:3]
    text = [b"def main():", b"    pay()", *[b""] * 6, b"PASSWORD = 'just above'", b"def pay():",
            *(raw for raw, _ in hostile),
            b"\tsleep(1)  # \x1b[31m", *[b""] * 10, b"PASSWORD = 'far from any sample'"]
    Path("src").mkdir()
    Path("src/shop.py").write_bytes(b"\n".join(text))
    ringside("export", "--lines", "-o", "page.html")
    assert b"sleep(1)" not in contents()
    page = export("--source")
    assert not any(text for _, _, text in lines(page, "pay_[j]").values())
    assert "--source-dir" in page.text("#line-list .path")
    page = export("--source-dir=src")
    shown = lines(page, "pay_[j]")
    assert [shown[line][2] for line in (11, 12, 13)] == [safe for _, safe in hostile]
    assert shown[14][2].lstrip(" ") == "sleep(1)  # \\x1b[31m" and b"PASSWORD" not in contents()
    assert page.script("return window.hacked") is None and not page.texts("img")


def test_native_lines_count_their_calls(export):
    ringside("record", "--", cc("app", "main.c", "work.c", "-DLEAF=crunch", "-g"), 200)
    page = export()
    assert not lines(page, "work")
    page = export("--source")
    own, total, text = max(lines(page, "work").values(), key=lambda line: float(line[1][:-1] or 0))
    assert "LEAF(" in text and float(total[:-1]) > 80 > float(own[:-1] or 0)
    page.keys("/work.c")
    assert {"work", "crunch"} <= set(table(page)) and "main" not in table(page)


def test_wrong_use_of_source():
    shop()
    for options, message in [(["--source", "-o", "out.folded"], "are for html"),
                             (["--source-dir=none", "-o", "out.html"], "No such file"),
                             (["--source-dir=ringside.trace", "-o", "out.html"], "takes a folder")]:
        assert message in ringside("export", *options, status=2).stderr
