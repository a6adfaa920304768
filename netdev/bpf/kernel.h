/* The little of the kernel's BPF interface that we use, so that no headers need be installed. */

#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* A map, described to the loader by the types of its members. */
#define MAP(name, kind, entries, value_type) \
    struct {                                 \
        int (*type)[kind];                   \
        int (*max_entries)[entries];         \
        u32 *key;                            \
        value_type *value;                   \
    } name SECTION(".maps")

/* An array that the daemon has in its own memory too. */
#define MAPPED_ARRAY(name, entries, value_type) \
    struct {                                    \
        int (*type)[MAP_ARRAY];                 \
        int (*map_flags)[MAP_IS_MAPPABLE];      \
        int (*max_entries)[entries];            \
        u32 *key;                               \
        value_type *value;                      \
    } name SECTION(".maps")

#define HASH_MAP(name, entries, value_type)      \
    struct {                                     \
        int (*type)[MAP_HASH];                   \
        int (*map_flags)[MAP_GROWS_WHEN_NEEDED]; \
        int (*max_entries)[entries];             \
        u32 *key;                                \
        value_type *value;                       \
    } name SECTION(".maps")

#define RING_BUFFER(name, bytes)   \
    struct {                       \
        int (*type)[MAP_RINGBUF];  \
        int (*max_entries)[bytes]; \
    } name SECTION(".maps")

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PER_CPU = 6, MAP_DEVMAP = 14, MAP_XSKMAP = 17, MAP_RINGBUF = 27 };
enum { MAP_GROWS_WHEN_NEEDED = 1, MAP_IS_MAPPABLE = 1 << 10 };
enum { XDP_DROP = 1, XDP_PASS = 2 };
enum { TC_ACT_UNSPEC = -1, TC_ACT_SHOT = 2 };
enum { PACKET_OTHERHOST = 3 };
enum { RINGBUF_NO_WAKEUP = 1 };
enum { RECOMPUTE_CHECKSUM = 1, IN_PSEUDO_HEADER = 1 << 4, ZERO_IS_NO_CHECKSUM = 1 << 5 };
enum { TUNNEL_IPV6 = 1, TUNNEL_DONT_FRAGMENT = 4, TUNNEL_WITH_FLAGS = 1 << 4 };

struct xdp_md {
    u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index;
};

struct __sk_buff {
    u32 len, pkt_type, mark, queue_mapping, protocol, vlan_present, vlan_tci, vlan_proto, priority;
    u32 ingress_ifindex, unused_1[31], gso_segs, unused_2[2], gso_size;
};

struct tunnel_key {
    u32 id, remote[4];
    u8 tos, ttl;
    u16 flags;
    u32 label, local[4];
};

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const skb_store_bytes)(void *skb, u32 offset, const void *from, u32 len, u64 flags) = (void *)9;
static long (*const l4_csum_replace)(void *skb, u32 offset, u64 from, u64 to, u64 flags) = (void *)11;
static long (*const clone_redirect)(void *skb, u32 ifindex, u64 flags) = (void *)13;
static long (*const skb_vlan_push)(void *skb, u16 type, u16 control) = (void *)18;
static long (*const skb_vlan_pop)(void *skb) = (void *)19;
static long (*const skb_get_tunnel_key)(void *skb, struct tunnel_key *key, u32 len, u64 flags) = (void *)20;
static long (*const skb_set_tunnel_key)(void *skb, struct tunnel_key *key, u32 len, u64 flags) = (void *)21;
static long (*const redirect)(u32 ifindex, u64 flags) = (void *)23;
static long (*const skb_load_bytes)(const void *skb, u32 offset, void *to, u32 len) = (void *)26;
static long (*const skb_get_tunnel_opt)(void *skb, void *to, u32 len) = (void *)29;
static long (*const skb_set_tunnel_opt)(void *skb, const void *from, u32 len) = (void *)30;
static long (*const skb_change_type)(void *skb, u32 type) = (void *)32;
static long (*const redirect_map)(void *map, u64 key, u64 flags) = (void *)51;
static void *(*const ringbuf_reserve)(void *map, u64 size, u64 flags) = (void *)131;
static void (*const ringbuf_submit)(void *data, u64 flags) = (void *)132;
static u64 (*const ktime_get_coarse_ns)(void) = (void *)160;

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define BIG16(value) __builtin_bswap16(value)
#define BIG32(value) __builtin_bswap32(value)
#else
#define BIG16(value) (value)
#define BIG32(value) (value)
#endif

INLINE void *element(void *array, u32 index)
{
    return map_lookup(array, &index);
}

/* Copies the start of a frame into `room` bytes, which must be a power of two. Without CAP_PERFMON,
 * verifiers trust no branch to bound a length, so a mask does too. */
INLINE void load_start(struct __sk_buff *skb, void *to, u32 most, u32 room)
{
    u64 last = (skb->len < most ? skb->len : most) - 1;
    asm volatile("" : "+r"(last));
    skb_load_bytes(skb, 0, to, (last & (room - 1)) + 1);
}

char licence_name[] SECTION("license") = "Apache-2.0";
