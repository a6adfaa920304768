"""Pings between all nine hosts of a tree of four switches, under the controller on port 6653."""

import os
import sys

from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSSwitch, RemoteController
from mininet.topolib import TreeTopo

TIMEOUT = 60  # seconds

if not os.statvfs("/proc/sys").f_flag & os.ST_RDONLY:
    sys.exit("Mininet would change the whole machine's settings: make /proc/sys read-only")

setLogLevel("info")
net = Mininet(
    TreeTopo(depth=2, fanout=3), switch=OVSSwitch, controller=RemoteController, listenPort=6654
)
net.start()
if not net.waitConnected(timeout=TIMEOUT):
    sys.exit("a switch did not connect")
net.pingAll(timeout=TIMEOUT)
print(net["s1"].cmd(f"ovs-ofctl dump-flows tcp:127.0.0.1:{net['s1'].listenPort}"))
net.stop()
