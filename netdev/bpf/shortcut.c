/* The shortcut's table, and the tc program that all ports with packet sockets share. */

#define OWNS_TABLE
#include "shortcut/carry.h"
#include "shortcut/decide.h"

/* What a port's gate says, for when that has gone with the daemon. src/bpf/shortcut.rs has the same. */
struct entrance {
    u32 name, wants_marks;
};

/* By the index of the device. */
HASH_MAP(entrances, 1 << 16, struct entrance);

/* With no daemon, no earlier frame is still to be sent, and no frame changes a connection. */
INLINE int carry_unattended(struct __sk_buff *skb, struct frame *frame)
{
    struct entrance *entrance = element(&entrances, skb->ingress_ifindex);
    struct permit *permit = element(&permits, 0);
    if (!entrance || !is_permitted(permit) || parse(skb, frame) != USUAL)
        return TC_ACT_UNSPEC;
    struct slot *slot = find_slot(permit->seed, entrance->name, frame, 0);
    if (!slot || !passes_guard(&slot->recipe, frame, entrance->wants_marks ? skb->mark : 0, 0))
        return TC_ACT_UNSPEC;
    return carry(skb, frame);
}

/* Packet sockets see a frame before tc does, so their filters decide. This carries that out. A frame that
 * is neither seen nor carried goes on to whatever cuts the host off from the port. */
SECTION("classifier") int vswitch_carry(struct __sk_buff *skb)
{
    struct frame *frame = element(&frames, 0);
    if (!frame)
        return TC_ACT_UNSPEC;
    u32 was_seen = frame->len == skb->len && frame->device == skb->ingress_ifindex, pending = frame->pending;
    frame->device = frame->pending = 0;
    if (!was_seen)
        return carry_unattended(skb, frame);
    return pending ? carry(skb, frame) : TC_ACT_SHOT;
}

/* Run once on a made-up frame. Returns whether the kernel's tunnel helpers do all that we need. */
SECTION("classifier") int vswitch_probe(struct __sk_buff *skb)
{
    struct tunnel_key key = {};
    return !skb_set_tunnel_key(skb, &key, sizeof key, 0) &&
           !skb_get_tunnel_key(skb, &key, sizeof key, TUNNEL_WITH_FLAGS);
}
