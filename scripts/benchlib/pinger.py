"""Pings every millisecond, and prints when each answer came and how long it took: pinger.py ADDRESS.

ping(8) spins at that rate, which would take the processor from the clients that are measured.
"""

import socket
import struct
import sys
import time

SO_TIMESTAMP = 29
ECHO_REQUEST = bytes.fromhex("0800f7fe00010000")
LIFETIME = 600

if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as pinger:
        pinger.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        pinger.settimeout(1)
        pinger.connect((sys.argv[1], 0))
        asked, end = None, time.monotonic() + LIFETIME
        while time.monotonic() < end:
            asked = asked or time.time()
            pinger.send(ECHO_REQUEST)
            try:
                stamp = pinger.recvmsg(100, 100)[1][0][2]
            except TimeoutError:
                continue
            seconds, microseconds = struct.unpack("ll", stamp)
            answered = seconds + microseconds / 1e6
            print(answered, answered - asked, flush=True)
            asked = None
            time.sleep(0.001)
