/* What the kernel and the daemon tell each other about one port. src/bpf/gate.rs has the same. */

#pragma once

#include "kernel.h"

#define CACHE_LINE __attribute__((aligned(64)))

/* The frames that are handed to the daemon are numbered from 1. A ticket is such a number. */
struct gate {
    u64 entrance; /* The port's name in the shortcut's table, or 0 if it does not use that. */
    u64 seed;
    u64 only_from, wants_marks;
    u64 is_muted; /* The daemon takes no frames yet, since an earlier one's shortcut still does. */

    CACHE_LINE u64 done; /* The daemon has sent or dropped every frame up to this one. */
    u64 ring_taken;

    CACHE_LINE u64 handed;
    u64 ring_frames;
    u64 lost;
    u64 overflowed_at; /* The last frame before one that found no room. */

    /* By a hash of the addresses, the last frame that may be of a flow but does not say which. */
    CACHE_LINE u64 unusual_tickets[32];
};

MAPPED_ARRAY(gates, 1, struct gate);

INLINE void count_overflow(struct gate *gate)
{
    gate->overflowed_at = gate->handed;
    __sync_fetch_and_add(&gate->lost, 1);
}
