/* Counts and discards the generator's frames, before the receiver's stack spends time on them. */
#include "../../../netdev/bpf/kernel.h"
#include "frame.h"

enum { TC_NEXT = -1, TC_DROP = 2 };

static long (*const load_bytes)(const void *packet, u32 offset, void *to, u32 len) = (void *)26;

const volatile u16 destination_mac[3] = {1}, ips[4] = {1};
/* Any will do if this is 0. */
const volatile u16 destination_port = 1;
/* The frames that are right, and those that are wrong. */
u64 counts[2];

static inline u32 sum(const void *start, int words)
{
    u32 total = 0;
#pragma unroll
    for (int i = 0; i < words; i++)
        total += ((const u16 *)start)[i];
    return total;
}

static inline int is_right(const struct frame *frame)
{
    u32 differences = 0;
    for (int i = 0; i < 3; i++)
        differences |= frame->destination_mac[i] ^ destination_mac[i];
    for (int i = 0; i < 4; i++)
        differences |= frame->ips[i] ^ ips[i];
    if (destination_port)
        differences |= frame->ports[1] ^ network_order(destination_port);
    u32 ip = sum(frame->ip, 10);
    u32 segment = sum(frame->ips, 17) + network_order(frame->protocol + SEGMENT_LEN);
    return !differences && ip % 0xffff == 0 && segment % 0xffff == 0;
}

SECTION("classifier") int count(void *packet)
{
    struct frame frame;
    if (load_bytes(packet, 0, &frame, sizeof frame) || !is_load(&frame))
        return TC_NEXT;
    __sync_fetch_and_add(is_right(&frame) ? &counts[0] : &counts[1], 1);
    return TC_DROP;
}
