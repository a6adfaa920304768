#include "kernel.h"

MAP(ports, MAP_ARRAY, 1, u32);

/* Has the host's stack take the frames of a port for another host's, which it ignores. */
SECTION("classifier") int vswitch_disown(struct __sk_buff *skb)
{
    u32 *port = element(&ports, 0);
    if (port && skb->ingress_ifindex == *port)
        skb_change_type(skb, PACKET_OTHERHOST);
    return TC_ACT_UNSPEC;
}
