/* The shortcut's table. dataplane/src/shortcut has the same structures, and says what they mean. */

#pragma once

#include "../kernel.h"

enum { SLOT_BITS = 17, BUCKET_BITS = 16 };
enum { ICMP = 1, TCP = 6, UDP = 17, ICMPV6 = 58 };
enum { TOS_SHIFT = 20, TTL_SHIFT = 32, TCP_FLAGS_SHIFT = 48 };
enum { NEW_MACS = 1, NEW_IP = 2, NEW_TAG = 4 };
enum { WAY_PLAIN, WAY_CHECKED, WAY_INTERNAL, WAY_TUNNEL };
enum { TUNNEL_OAM = 0x80 };

#define UNSEEN (~0ull)

union flow {
    struct {
        u32 addresses[8];
        u16 macs[6], ports[2], tag_type, tag_control;
        u8 protocol, is_ipv6;
        u16 queue;
    };
    u64 words[7];
};

union tunnel {
    struct {
        u32 remote[4], local[4], id;
        u8 tos, ttl, flags, options_len, options[8];
    };
    u64 words[6];
};

struct recipe {
    union flow before, after;
    u64 details, details_mask, details_change;
    u32 mark_before, mark_after, device, longest;
    u16 header_change, address_change, port_change;
    u8 way, changes;
    union tunnel tunnel;
};

struct slot {
    u32 entrance;
    u16 waiting_since, overtakings;
    u64 ticket, packets, bytes, refused, used;
    struct recipe recipe;
};

struct bucket {
    u32 entries[8];
};

_Static_assert(sizeof(struct slot) == 256, "the daemon's slots have this size");

struct transport {
    u16 ports[2], udp_len_or_echo_id, udp_checksum, tcp_ack[2], tcp_control, unused;
};

struct ipv4 {
    u8 version_and_len, tos;
    u16 len, id, fragment;
    u8 ttl, protocol;
    u16 checksum;
    u32 addresses[2];
    struct transport transport;
};

struct ipv6 {
    u32 class_and_label;
    u16 payload_len;
    u8 protocol, ttl;
    u32 addresses[8];
    struct transport transport;
};

/* All that is known of the frame that a processor is working on. It is not on the stack, since
 * without CAP_PERFMON the kernel puts a barrier behind the first write to each word there. */
struct frame {
    /* The frame that a socket's filter has just seen. If that is to be carried, also its entrance. */
    u32 device, len, pending;
    u32 slot;

    u64 details;
    union flow flow;
    union tunnel tunnel;
    struct tunnel_key key;
    u32 wire_len;

    /* The start of the frame, placed so that the IP header is aligned. */
    u16 padding, macs[6], type;
    union {
        struct ipv4 v4;
        struct ipv6 v6;
        u8 room[128];
    };
};

struct permit {
    u64 until; /* When the slots lapse, if no daemon renews this. */
    u64 seed;
};

/* Only the object that owns the maps gives them their size. Others are loaded with the owner's. */
#ifdef OWNS_TABLE
#define SIZE(bits) (1 << (bits))
#else
#define SIZE(bits) 1
#endif

MAPPED_ARRAY(buckets, SIZE(BUCKET_BITS), struct bucket);
MAPPED_ARRAY(slots, SIZE(SLOT_BITS), struct slot);
MAP(frames, MAP_PER_CPU, 1, struct frame);
MAPPED_ARRAY(permits, 1, struct permit);
