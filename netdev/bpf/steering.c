/* The filters of a port's two packet sockets. Each frame is the business of exactly one of them. */

#include "shortcut/decide.h"

/* src/bpf/steering.rs has the same constants and structures. */
enum { MAX_PLAIN_LEN = 1920, MAX_RING_FRAMES = 1024, HEAD_LEN = 64 };

struct note {
    u32 ring_frames, len, mark, gso_size, gso_segs;
    u8 head[HEAD_LEN];
};

RING_BUFFER(notes, 256 << 10);

enum { REFUSE = 0, ACCEPT = 0x7fffffff };
enum socket { RING, QUEUE };

/* The ring is never let overflow, since the frames that it lost would have their numbers already. */
INLINE int give_to_ring(struct gate *gate)
{
    if (gate->ring_frames - gate->ring_taken >= MAX_RING_FRAMES) {
        count_overflow(gate);
        return REFUSE;
    }
    __sync_fetch_and_add(&gate->ring_frames, 1);
    __sync_fetch_and_add(&gate->handed, 1);
    return ACCEPT;
}

INLINE int give_to_queue(struct __sk_buff *skb, struct gate *gate)
{
    /* The note is written in place: without CAP_PERFMON, verifiers refuse some uses of the stack. */
    struct note *note = ringbuf_reserve(&notes, sizeof *note, 0);
    if (!note) {
        count_overflow(gate);
        return REFUSE;
    }
    __sync_fetch_and_add(&gate->handed, 1);
    note->ring_frames = gate->ring_frames;
    note->len = skb->len;
    note->mark = gate->wants_marks ? skb->mark : 0;
    note->gso_size = skb->gso_size;
    note->gso_segs = skb->gso_segs;
    load_start(skb, note->head, HEAD_LEN, HEAD_LEN);

    /* The socket wakes the reader, once the frame is there. */
    ringbuf_submit(note, RINGBUF_NO_WAKEUP);
    return ACCEPT;
}

/* Leaves the decision for the tc program, which comes next on this processor. */
INLINE enum verdict try_shortcut(struct __sk_buff *skb, struct gate *gate)
{
    struct frame *frame = element(&frames, 0);
    if (!frame)
        return HAND_UP;
    /* Our last decision is still there, so something keeps the port's frames from that program. */
    if (frame->pending && frame->pending == gate->entrance) {
        gate->entrance = 0;
        gate->lost++;
    }
    enum verdict verdict = gate->entrance ? decide(skb, gate, frame, 0) : HAND_UP;
    frame->pending = verdict == CARRY ? gate->entrance : 0;
    frame->device = skb->ingress_ifindex;
    frame->len = skb->len;
    return verdict;
}

INLINE int filter(struct __sk_buff *skb, enum socket socket, int has_shortcut)
{
    struct gate *gate = element(&gates, 0);
    if (!gate || gate->is_muted || (gate->only_from && gate->only_from != skb->ingress_ifindex))
        return REFUSE;
    int is_plain = !skb->gso_size && skb->len <= MAX_PLAIN_LEN && !(gate->wants_marks && skb->mark);
    if (socket != (is_plain ? RING : QUEUE) || (has_shortcut && try_shortcut(skb, gate) != HAND_UP))
        return REFUSE;
    return socket == RING ? give_to_ring(gate) : give_to_queue(skb, gate);
}

SECTION("socket") int vswitch_ring(struct __sk_buff *skb)
{
    return filter(skb, RING, 1);
}

SECTION("socket") int vswitch_queue(struct __sk_buff *skb)
{
    return filter(skb, QUEUE, 1);
}

/* The same without the shortcut, so that a kernel which refuses that still takes these. */
SECTION("socket") int vswitch_ring_all(struct __sk_buff *skb)
{
    return filter(skb, RING, 0);
}

SECTION("socket") int vswitch_queue_all(struct __sk_buff *skb)
{
    return filter(skb, QUEUE, 0);
}
