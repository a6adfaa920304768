"""Runs the tests that come with Open vSwitch against vswitchd.

    autotest.py dummy|traffic FOLDER [FILE[:N,N...]]...

`dummy` is the tests that start a switch with dummy ports, and `traffic` those that send real
packets. They are generated in FOLDER from Debian's openvswitch-source, and the logs of failures
stay there. A test is named by its file and its place in it. The exit status is 1 if one fails
that `passing.txt` lists. Needs root, and VSWITCH_BIN.
"""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE = "/usr/src/openvswitch/openvswitch.tar.gz"
TEST_SECONDS = 240
# A test is left out if its script has one of these.
OUT_OF_REACH = [
    r"\bovstest\b",  # A program that only OVS's build has.
    r"(?m)^ovs-vswitchd ",  # A second switch, which would be OVS.
    r"set-controller \w+ tcp:(?!127\.)|targets=\W*[a-z]",  # A host that is not the test's own.
]


@dataclass(frozen=True)
class Test:
    file: str
    place: int
    number: str
    title: str

    def __str__(self) -> str:
        return f"{self.file}:{self.place}"


def generate(suite: str, folder: Path) -> str:
    """Returns the script that runs the suite's tests."""
    script, source = folder / "testsuite", HERE / f"{suite}.at"
    if not script.exists() or script.stat().st_mtime < source.stat().st_mtime:
        folder.mkdir(parents=True, exist_ok=True)
        wanted = ["tests", "m4", "utilities/ovs-pcap.in", "vswitchd/vswitch.ovsschema"]
        members = [f"openvswitch/{path}" for path in wanted]
        subprocess.run(
            ["tar", "xf", SOURCE, "--strip-components=1", *members], cwd=folder, check=True
        )
        facts = ["NAME", "TARNAME", "VERSION", "STRING", "BUGREPORT"]
        (folder / "package.m4").write_text(
            "".join(f"m4_define([AT_PACKAGE_{it}], [{suite}])" for it in facts)
        )
        subprocess.run(
            ["autom4te", "-l", "autotest", "-I", HERE, "-o", script, source], cwd=folder, check=True
        )
    places = ["top_srcdir", "abs_top_srcdir", "at_top_srcdir", "abs_top_builddir"]
    settings = [f"{place}='{folder}'" for place in places] + ["at_testdir=.", "at_srcdir=tests"]
    (folder / "atconfig").write_text("\n".join(settings) + "\n")
    return script.read_text()


def find_tests(script: str) -> list[Test]:
    bodies = dict(re.findall(r"(?ms)^#AT_START_(\d+)$(.*?)^#AT_STOP_", script))
    places: Counter[str] = Counter()
    tests = []
    for number, file, title in re.findall(
        r'(?m)^(?:at_help_all=")?(\d+);([\w-]+)\.at:\d+;([^;]*);', script
    ):
        places[file] += 1
        body = bodies[number]
        if "start_switch" in body and not any(re.search(sign, body) for sign in OUT_OF_REACH):
            tests.append(Test(file, places[file], number, title))
    return tests


def is_named(test: Test, names: list[str]) -> bool:
    parts = (name.partition(":") for name in names)
    return any(
        file == test.file and (not places or str(test.place) in places.split(","))
        for file, _, places in parts
    )


def run(suite: str, test: Test, folder: Path) -> str:
    """Runs a test alone, in namespaces of its own, and returns `pass`, `skip` or `FAIL`."""
    environment = {
        "SUITES": str(HERE),
        "SUITE": suite,
        "VSWITCH_BIN": str(Path(os.environ["VSWITCH_BIN"]).resolve()),
    }
    isolation = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    command = ["timeout", "--signal=KILL", str(TEST_SECONDS), *isolation, str(HERE / "enter")]
    command += ["testsuite", "--debug", f"top_srcdir={folder}", test.number]
    shutil.rmtree(folder / "testsuite.dir", ignore_errors=True)
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    log = folder / "failures" / str(test)
    log.parent.mkdir(exist_ok=True)
    shutil.rmtree(log, ignore_errors=True)
    if done.returncode == 0:
        return "skip" if b"1 test was skipped" in done.stdout else "pass"
    own = next(folder.glob("testsuite.dir/[0-9]*"), None)
    if own is None:
        sys.exit(f"{test} did not start:\n{(done.stdout + done.stderr).decode(errors='replace')}")
    own.rename(log)
    return "FAIL"


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in ("dummy", "traffic"):
        sys.exit(__doc__)
    suite, folder, names = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:]
    tests = [
        test for test in find_tests(generate(suite, folder)) if not names or is_named(test, names)
    ]
    if not tests:
        sys.exit(f"no test is named {' '.join(names)}")
    results = {}
    for test in tests:
        results[test] = run(suite, test, folder)
        print(results[test], test, test.title, sep="\t", flush=True)
    counts = Counter(results.values())
    print(f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['skip']} skipped")
    passing = (HERE / "passing.txt").read_text().split()
    if lost := [
        str(test)
        for test, result in results.items()
        if result != "pass" and is_named(test, passing)
    ]:
        sys.exit(f"These should pass; their logs are in {folder}/failures: {' '.join(lost)}")


if __name__ == "__main__":
    main()
