/* The shortcut's table, and the tc program that all ports with packet sockets share. */

#define OWNS_TABLE
#include "shortcut/carry.h"

/* Packet sockets see a frame before tc does, so their filters decide. This carries that out. Any other
 * frame goes on to whatever cuts the host off from the port. */
SECTION("classifier") int vswitch_carry(struct __sk_buff *skb)
{
    struct frame *frame = element(&frames, 0);
    if (!frame || !frame->pending)
        return TC_ACT_UNSPEC;
    frame->pending = 0;
    return frame->len == skb->len && frame->device == skb->ingress_ifindex ? carry(skb, frame) : TC_ACT_UNSPEC;
}

/* Run once on a made-up frame. Returns whether the kernel's tunnel helpers do all that we need. */
SECTION("classifier") int vswitch_probe(struct __sk_buff *skb)
{
    struct tunnel_key key = {};
    return !skb_set_tunnel_key(skb, &key, sizeof key, 0) &&
           !skb_get_tunnel_key(skb, &key, sizeof key, TUNNEL_WITH_FLAGS);
}
