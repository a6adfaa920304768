/* The filters of a port's two packet sockets. Each frame passes exactly one of them. */

#include "kernel.h"

/* src/bpf/steering.rs has the same constants and structures. */
enum { MAX_PLAIN_LEN = 1920, HEAD_LEN = 64 };

struct state {
    u32 ring_frames, lost, only_from, wants_marks;
};

struct note {
    u32 ring_frames, len, mark, gso_size, gso_segs;
    u8 head[HEAD_LEN];
};

MAP(states, MAP_ARRAY, 1, struct state);
RING_BUFFER(notes, 256 << 10);

enum { REFUSE = 0, ACCEPT = 0x7fffffff };

/* Null if the frame is another port's. */
static inline struct state *state_for(struct __sk_buff *skb)
{
    u32 key = 0;
    struct state *state = map_lookup(&states, &key);
    return state && (!state->only_from || state->only_from == skb->ingress_ifindex) ? state : 0;
}

static inline int is_plain(struct __sk_buff *skb, struct state *state)
{
    return !skb->gso_size && skb->len <= MAX_PLAIN_LEN && !(state->wants_marks && skb->mark);
}

SECTION("socket") int vswitch_ring(struct __sk_buff *skb)
{
    struct state *state = state_for(skb);
    if (!state || !is_plain(skb, state))
        return REFUSE;
    __sync_fetch_and_add(&state->ring_frames, 1);
    return ACCEPT;
}

SECTION("socket") int vswitch_queue(struct __sk_buff *skb)
{
    struct state *state = state_for(skb);
    if (!state || is_plain(skb, state))
        return REFUSE;

    /* The note is written in place: without CAP_PERFMON, verifiers refuse some uses of the stack. */
    struct note *note = ringbuf_reserve(&notes, sizeof *note, 0);
    if (!note) {
        __sync_fetch_and_add(&state->lost, 1);
        return REFUSE;
    }
    note->ring_frames = state->ring_frames;
    note->len = skb->len;
    note->mark = state->wants_marks ? skb->mark : 0;
    note->gso_size = skb->gso_size;
    note->gso_segs = skb->gso_segs;

    /* Nor do they then trust a branch to bound a length, so a mask does too. */
    u64 last = (skb->len < HEAD_LEN ? skb->len : HEAD_LEN) - 1;
    asm volatile("" : "+r"(last));
    skb_load_bytes(skb, 0, note->head, (last & (HEAD_LEN - 1)) + 1);

    /* The socket wakes the reader, once the frame is there. */
    ringbuf_submit(note, RINGBUF_NO_WAKEUP);
    return ACCEPT;
}
