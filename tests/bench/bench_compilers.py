"""What clang gains from our profile, on the Duktape interpreter as Debian ships its source."""
import os
import resource
import shutil
from pathlib import Path

DUKTAPE = Path("/usr/share/duktape")
ACORN = "/usr/share/nodejs/acorn/dist/acorn.js"
LODASH = "/usr/share/nodejs/lodash/lodash.js"
JQUERY = "/usr/share/javascript/jquery/jquery.js"
ROUNDS = 15
# Each script ends in a value that depends on all of its work.
PARSE = """for (var i = 0, size = 0; i < %d; i++)
    size += JSON.stringify(acorn.parse(read("%s"), {ecmaVersion: 2020})).length;
size"""
TABULATE = """var rows = _.times(12000, function (i) {
    return {id: i, city: "city " + i * 7919 % 211, total: i * 104729 % 1009, tags: [i % 7, i % 5]};
});
var copies = _.orderBy(_.map(rows, _.cloneDeep), ["total", "id"]);
var line = _.template("<%- city %>: <%= count %> orders, <%= sum %>");
_.map(_.groupBy(copies, "city"), function (group, city) {
    return line({city: _.startCase(city), count: group.length, sum: _.sumBy(group, "total")});
}).join()"""


def script(name, text):
    Path(name).write_text(text)
    return name


def build(rig, clang, output, *flags):
    rig.call(clang, "-O2", "-g", "-fdebug-info-for-profiling", "-Wl,--build-id", *flags,
             f"-I{DUKTAPE}", DUKTAPE / "duktape.c", rig.root / "tests/bench/programs/run_scripts.c",
             "-lm", "-o", output)
    return f"./{output}"


def cpu_seconds(rig, *command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    rig.call(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(rig, name, plain, guided, scripts, **target):
    if rig.call(plain, *scripts) != rig.call(guided, *scripts):
        raise RuntimeError(f"{name}: the two builds give different results")
    times = rig.interleave(ROUNDS, plain=lambda: cpu_seconds(rig, plain, *scripts),
                           guided=lambda: cpu_seconds(rig, guided, *scripts))
    rig.median(name, [a / b for a, b in zip(times["guided"], times["plain"])], "x", **target)


def run(rig):
    inputs = {"other text": [ACORN, script("timed.js", PARSE % (2, ACORN))],
              "another script": [LODASH, script("tabulate.js", TABULATE)]}
    training = [ACORN, script("training.js", PARSE % (12, JQUERY))]
    installed = filter(None, map(shutil.which, ["clang", "clang-19"]))
    for clang in dict.fromkeys(map(os.path.realpath, installed)):
        version = rig.call(clang, "-dumpversion").partition(".")[0]
        plain = build(rig, clang, "plain")
        rig.call(rig.ringside, "record", "-o", "profile.afdo", "--", plain, *training)
        guided = build(rig, clang, "guided", "-fprofile-sample-use=profile.afdo")
        for name, scripts in inputs.items():
            compare(rig, f"clang {version}: CPU time, {name}", plain, guided, scripts, at_most=1)
