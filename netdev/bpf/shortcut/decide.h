/* Whether a frame takes the shortcut. It does if a slot describes it, and if the daemon has no earlier
 * frame of its flow still to send. */

#pragma once

#include "../gate.h"
#include "parse.h"

enum { FIN = 1, RST = 4 };
/* In 2^20 ns. */
enum { TCP_PATIENCE = 20 };

enum verdict { HAND_UP, CARRY, DISCARD };

/* A macro, since a loop is unrolled only where its length is in sight. */
#define ARE_EQUAL(one, other)                                  \
    ({                                                         \
        u64 difference = 0;                                    \
        UNROLLED for (u32 i = 0; i < LENGTH((one).words); i++) \
            difference |= (one).words[i] ^ (other).words[i];   \
        !difference;                                           \
    })

INLINE struct slot *find_slot(u64 seed, u64 entrance, struct frame *frame, u64 tunnel_id)
{
    u64 hash = seed ^ entrance ^ tunnel_id << 32;
    UNROLLED for (u32 i = 0; i < LENGTH(frame->flow.words); i++)
        hash = (hash ^ hash >> 32 ^ frame->flow.words[i]) * 0x9e3779b97f4a7c15;

    struct bucket *bucket = element(&buckets, hash >> (64 - BUCKET_BITS));
    if (!bucket)
        return 0;
    u32 tag = ((u32)(hash >> 33) | 1) << SLOT_BITS, number;
    UNROLLED for (u32 i = 0; i < LENGTH(bucket->entries); i++)
        if (!((number = bucket->entries[i] ^ tag) >> SLOT_BITS))
            break;

    /* The array has no slot with a number that still has bits of a tag. */
    struct slot *slot = element(&slots, frame->slot = number);
    if (!slot || slot->entrance != entrance)
        return 0;
    return ARE_EQUAL(frame->flow, slot->recipe.before) ? slot : 0;
}

INLINE int passes_guard(struct recipe *recipe, struct frame *frame, u32 mark, int is_tunnelled)
{
    return !((frame->details ^ recipe->details) & recipe->details_mask) && mark == recipe->mark_before &&
           frame->wire_len <= recipe->longest && (!is_tunnelled || ARE_EQUAL(frame->tunnel, recipe->tunnel));
}

INLINE int is_permitted(struct permit *permit)
{
    return permit && ktime_get_coarse_ns() < permit->until;
}

/* For a frame that passes its guard, but has others of its flow ahead of it in the daemon. Handing it up
 * makes the next frame wait too, so a flow that is faster than the daemon needs a way out. */
INLINE enum verdict wait_in_line(struct gate *gate, struct slot *slot)
{
    /* The port is losing frames anyway. It loses the fewest if this flow leaves the queue soon. */
    if (gate->done < gate->overflowed_at) {
        __sync_fetch_and_add(&gate->lost, 1);
        return DISCARD;
    }
    /* TCP keeps a queue filled without ever overflowing it, and puts its bytes in order itself. */
    u16 now = ktime_get_coarse_ns() >> 20 | 1;
    if (!slot->waiting_since)
        slot->waiting_since = now;
    if (slot->recipe.before.protocol == TCP && (u16)(now - slot->waiting_since) > TCP_PATIENCE) {
        slot->ticket = slot->waiting_since = 0;
        slot->overtakings++;
        return CARRY;
    }
    slot->ticket = gate->handed + 1;
    return HAND_UP;
}

/* With CARRY, `frame` has the slot's number. */
INLINE enum verdict decide(struct __sk_buff *skb, struct gate *gate, struct frame *frame, int is_tunnelled)
{
    enum shape shape = parse(skb, frame);
    if (shape == OF_NO_FLOW)
        return HAND_UP;
    u64 *addresses = frame->flow.words;
    u64 pair = (addresses[0] ^ addresses[1] ^ addresses[3] << 1) * 0x9e3779b97f4a7c15 >> 59;
    u64 *unusual_ticket = &gate->unusual_tickets[pair];
    if (shape == UNUSUAL) {
        *unusual_ticket = gate->handed + 1;
        return HAND_UP;
    }

    struct slot *slot = find_slot(gate->seed, gate->entrance, frame, is_tunnelled ? frame->tunnel.id : 0);
    if (!slot)
        return HAND_UP;
    if (!passes_guard(&slot->recipe, frame, gate->wants_marks ? skb->mark : 0, is_tunnelled)) {
        slot->ticket = gate->handed + 1;
        if (frame->details >> TCP_FLAGS_SHIFT & (FIN | RST))
            slot->entrance = 0;
        return HAND_UP;
    }

    /* Frames that came before the slot was there left no ticket. */
    if (slot->ticket == UNSEEN)
        slot->ticket = gate->handed;
    u64 done = gate->done;
    if (done < slot->ticket || done < *unusual_ticket)
        return wait_in_line(gate, slot);
    slot->waiting_since = 0;
    return CARRY;
}
