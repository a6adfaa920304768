/* The tc program of a kernel tunnel device. A packet socket cannot tell what a frame's outer headers
 * were, so this hands frames to the daemon itself. */

#include "shortcut/carry.h"
#include "shortcut/decide.h"

/* The kernel's own flag. */
enum { KEY_IS_OAM = 0x0200 };
enum { ENOMEM = 12 };

/* What comes before a frame in the ring. src/bpf/tunnel.rs has the same. */
struct arrival {
    union tunnel tunnel;
    u32 len, mark, gso_size, gso_segs;
    u16 tag_type, tag_control;
    u8 options[252];
};

RING_BUFFER(arrivals, 16 << 20);

INLINE long read_tunnel(struct __sk_buff *skb, struct frame *frame)
{
    struct tunnel_key *key = &frame->key;
    union tunnel *tunnel = &frame->tunnel;
    __builtin_memset(tunnel, 0, sizeof *tunnel);
    if (skb_get_tunnel_key(skb, key, sizeof *key, TUNNEL_WITH_FLAGS)) {
        tunnel->flags = TUNNEL_IPV6;
        if (skb_get_tunnel_key(skb, key, sizeof *key, TUNNEL_WITH_FLAGS | TUNNEL_IPV6))
            return -1;
    }
    __builtin_memcpy(tunnel->remote, key->remote, sizeof key->remote);
    __builtin_memcpy(tunnel->local, key->local, sizeof key->local);
    tunnel->id = key->id;
    tunnel->tos = key->tos;
    tunnel->ttl = key->ttl;
    if (key->flags & BIG16(KEY_IS_OAM))
        tunnel->flags |= TUNNEL_OAM;
    /* No slot has options that do not fit, so any length that is too great will do for them. */
    long len = skb_get_tunnel_opt(skb, tunnel->options, sizeof tunnel->options);
    tunnel->options_len = len == -ENOMEM ? 0xff : len < 0 ? 0 : len;
    return 0;
}

/* `room` must be known to the verifier, so there are a few sizes of record. */
INLINE void hand_up(struct __sk_buff *skb, struct gate *gate, struct frame *frame, u32 room)
{
    struct arrival *arrival = ringbuf_reserve(&arrivals, sizeof *arrival + room, 0);
    if (!arrival)
        return count_overflow(gate);
    __sync_fetch_and_add(&gate->handed, 1);
    arrival->tunnel = frame->tunnel;
    arrival->len = skb->len;
    arrival->mark = skb->mark;
    arrival->gso_size = skb->gso_size;
    arrival->gso_segs = skb->gso_segs;
    arrival->tag_type = frame->flow.tag_type;
    arrival->tag_control = frame->flow.tag_control;
    if (frame->tunnel.options_len)
        arrival->tunnel.options_len = skb_get_tunnel_opt(skb, arrival->options, sizeof arrival->options);
    load_start(skb, arrival + 1, room, room);
    ringbuf_submit(arrival, 0);
}

SECTION("classifier") int vswitch_tunnel(struct __sk_buff *skb)
{
    struct gate *gate = element(&gates, 0);
    struct frame *frame = element(&frames, 0);
    if (!gate || !frame || !gate->entrance || read_tunnel(skb, frame))
        return TC_ACT_SHOT;

    enum verdict verdict = is_permitted(element(&permits, 0)) ? decide(skb, gate, frame, 1) : HAND_UP;
    if (verdict != HAND_UP)
        return verdict == CARRY ? carry(skb, frame) : TC_ACT_SHOT;
    if (skb->len <= 1 << 11)
        hand_up(skb, gate, frame, 1 << 11);
    else if (skb->len <= 1 << 14)
        hand_up(skb, gate, frame, 1 << 14);
    else if (skb->len <= 1 << 16)
        hand_up(skb, gate, frame, 1 << 16);
    else
        hand_up(skb, gate, frame, 1 << 17);
    return TC_ACT_SHOT;
}
