"""Sends datagrams to ever new addresses: spray.py PORT COUNT SECONDS_BETWEEN."""

import socket
import sys
import time
from ipaddress import IPv4Network

ADDRESSES = IPv4Network("198.18.0.0/15")

if __name__ == "__main__":
    port, count, pause = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number in range(count):
            sender.sendto(b"", (str(ADDRESSES[number % ADDRESSES.num_addresses]), port))
            if pause:
                time.sleep(pause)
