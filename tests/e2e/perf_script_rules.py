"""
What the text of `perf script` must keep to, for its readers to take every event and every name as
it was meant: FlameGraph's stackcollapse-perf.pl, inferno, the Firefox Profiler and speedscope.
"""
import re


def check_thread(name):
    assert len(name) > 1, "FlameGraph and speedscope take more of the line for the name"
    assert name[0] not in "# {", "a comment, a frame, or JSON"
    assert ";" not in name, "FlameGraph and inferno make two frames of it"
    for word in name.split(" ")[1:]:
        assert not re.fullmatch(r"[\d/]+|[\d.]+:", word), "taken for the id or the time"


def check_function(name):
    assert name[0] not in "( ", "all but speedscope drop the frame"
    assert "->" not in name, "FlameGraph and inferno make two frames of it"
    # They also drop all from any other parenthesis on, which may cost only a list of parameters.
    plain = re.sub(r"\(anonymous namespace\)|(?<=\.)\([^()]*\)(?=\.)", "_", name)
    kept, opening, dropped = plain.partition("(")
    depths = [dropped[:end].count("(") - dropped[:end].count(")") + 1
              for end in range(len(dropped) + 1)]
    assert not opening or (kept[-1] != " " and all(depths[:-1]) and not depths[-1]), name


def check(events, kinds_asked_for=1):
    """`events` are pairs of a heading and frames, as read_perf_script gives them."""
    kinds = {heading["event"] for heading, _ in events}
    assert len(kinds) <= kinds_asked_for, "all but Firefox keep only the first kind"
    latest = {}
    for heading, stack in events:
        check_thread(heading["thread"])
        assert stack, "inferno and Firefox drop the event"
        assert int(heading["period"]), "FlameGraph counts it as 1"
        thread, time = (heading["thread"], heading["pid"], heading["tid"]), float(heading["time"])
        assert time >= latest.get(thread, 0), "speedscope refuses the file"
        latest[thread] = time
    for frame in {frame for _, stack in events for frame in stack}:
        check_function(frame.name)
        assert not set(frame.module) & set(" ()"), "each reader drops or misreads the frame"
