"""Runs an ovs-appctl trace, with the datapath's ports numbered as OVS's tests expect them.

OVS's dummy datapath takes a port's number from its name: p7 is 7, and br1 is 101.
"""

import re
import subprocess
import sys

APPCTL = "/usr/bin/ovs-appctl"
# A number that stands alone in a list of datapath actions is an output.
OUTPUT = re.compile(r"(?<=[ ,])\d+(?=,|$|\))|(?<=clone\()\d+(?=[,)])")


def their_numbers() -> dict[str, str]:
    """By our numbers."""
    ports = subprocess.check_output([APPCTL, "dpif/show"], text=True)
    found = re.findall(r"(?m)^    (\D*)(\d+)\S* \d+/(\d+):", ports)
    return {ours: str(int(digits) + 100 * (prefix == "br")) for prefix, digits, ours in found}


def main() -> int:
    theirs = their_numbers()
    ours = {number: own for own, number in theirs.items()}
    arguments = [
        re.sub(r"(?<=in_port\()\d+", lambda it: ours.get(it[0], it[0]), word)
        for word in sys.argv[1:]
    ]
    done = subprocess.run([APPCTL, *arguments], stdout=subprocess.PIPE, text=True, check=False)
    for line in done.stdout.splitlines():
        is_actions = line.startswith("Datapath actions: ")
        print(OUTPUT.sub(lambda it: theirs.get(it[0], it[0]), line) if is_actions else line)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
