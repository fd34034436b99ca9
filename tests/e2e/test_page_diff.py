"""The page of `diff`, in Chromium."""
import random

import pytest

import diff_cases
import export_cases as cases
from harness import ringside
from written import MS


def numbers(cells):
    return [float(cell.replace("−", "-").rstrip("%")) for cell in cells]


def test_comparison(visit):
    """The second trace is twice as long. `steady` keeps its share, and `wobbly` nearly does."""
    sides = {"before": dict(steady=400, slower=100, faster=250, gone=150, wobbly=100),
             "after": dict(steady=800, slower=700, faster=180, new=100, wobbly=220)}
    for side, counts in sides.items():
        made = cases.Made(f"./{side}", module=f"/opt/{side}")
        for name, count in counts.items():
            made.run(0, count, f"main;{name}")
        made.finish(1000, side)
    ringside("diff", "before", "after", "-o", "page.html")
    page = visit()
    assert page.text("#title") == "./before → ./after"
    assert page.rows()[:5] == [
        ["10.00%", "35.00%", "+25.00", "grew", "slower"],
        ["25.00%", "9.00%", "−16.00", "shrank", "faster"],
        ["15.00%", "0.00%", "−15.00", "shrank", "gone"],
        ["0.00%", "5.00%", "+5.00", "grew", "new"],
        ["10.00%", "11.00%", "+1.00", "noise", "wobbly"]]
    page.click("th:nth-child(3) button")
    assert [row[4] for row in page.rows()[:3]] == ["slower", "new", "wobbly"]
    for basis, share in ("self", "0.00%"), ("total", "100.00%"):
        page.click(f"[value=by-{basis}]")
        assert [share, share, "0.00", "noise", "main"] in page.rows()

    def colour(across):
        red, _, blue, _ = page.color_at(2, across)
        return "red" if red > blue + 20 else "blue" if blue > red + 20 else "grey"

    assert [(colour(x), page.frame_at(2, x)) for x in (0.2, 0.5, 0.7, 0.85, 0.93, 0.99)] == [
        ("grey", "steady"), ("red", "slower"), ("blue", "faster"), ("grey", "wobbly"),
        ("blue", "gone"), ("red", "new")]
    page.frame_at(2, 0.85)
    assert "10.00% → 11.00% (+1.00 points, within noise)" in page.text("#tip")
    for widths, second in ("before", "faster"), ("after", "slower"):
        page.click(f"[value={widths}]")
        assert page.frame_at(2, 0.5) == second


@pytest.mark.parametrize("options", [[], ["--shares"], ["--absolute"], ["--measure=wall"],
                                     ["--measure=wall", "--shares"], ["--measure=off-cpu"]])
def test_the_comparison_agrees_with_the_table(visit, options):
    """Changes of every size, in samples of unequal weights, of two builds with unnamed frames."""
    chance = random.Random(1)
    for path, spread in ("a", 1), ("b", 2.5):
        trace = diff_cases.Run(build=path, off_cpu=True)
        for number in range(90):
            stack = f"main;group{number % 6};" + (
                f"f{number}" if number % 10 else f"lib+0x{chance.randrange(999)}")
            trace.sample(stack, round((5 + 2 * number) * spread ** chance.uniform(-1, 1)))
            trace.sample(stack, int(chance.random() < 0.1), weight=100 * MS)
            if number % 3 == 0:
                blocked = round(20 * spread ** chance.random())
                trace.idle(300).wait(stack, running=200, blocked=blocked)
        trace.sample("main;group0;slower", round(300 * spread ** 2)).save(path)
    ringside("diff", "a", "b", "-o", "page.html", *options)
    page = visit()
    for basis, order in ("self", []), ("total", ["--total"]):
        page.click(f"[value=by-{basis}]")
        rows = {name: row.split() for name, row in diff_cases.rows(*options, *order).items()}
        shown = {row[4]: row[:4] for row in page.rows() if row[4] in rows}
        assert {name: row[3] for name, row in shown.items()} == {
            name: row[3] for name, row in rows.items()}
        assert {"noise", "grew"} <= {row[3] for row in rows.values()}
        for name, row in shown.items():
            assert numbers(row[:3]) == pytest.approx(numbers(rows[name][:3]), abs=0.011)
    for across in 0.1, 0.5, 0.9:
        name = page.frame_at(2, across)
        assert ("within noise" in page.texts("#tip span")[2]) == (rows[name][3] == "noise")
