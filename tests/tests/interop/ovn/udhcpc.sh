#!/bin/sh
# Applies a lease to the interface alone. udhcpc's stock script also rewrites /etc/resolv.conf.
# shellcheck disable=SC2154  # udhcpc passes the lease in the environment.
if [ "$1" = bound ]; then
    ip link set dev "$interface" mtu "$mtu"
    ip address add "$ip/$mask" dev "$interface"
    ip route add default via "$router"
fi
