/* The little of the kernel's BPF interface that we use, so that no headers need be installed. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))

/* A map, described to the loader by the types of its members. */
#define MAP(name, kind, entries, value_type) \
    struct {                                 \
        int (*type)[kind];                   \
        int (*max_entries)[entries];         \
        u32 *key;                            \
        value_type *value;                   \
    } name SECTION(".maps")

#define RING_BUFFER(name, bytes)   \
    struct {                       \
        int (*type)[MAP_RINGBUF];  \
        int (*max_entries)[bytes]; \
    } name SECTION(".maps")

enum { MAP_ARRAY = 2, MAP_DEVMAP = 14, MAP_XSKMAP = 17, MAP_RINGBUF = 27 };
enum { XDP_DROP = 1, XDP_PASS = 2 };
enum { TC_ACT_UNSPEC = -1 };
enum { PACKET_OTHERHOST = 3 };
enum { RINGBUF_NO_WAKEUP = 1 };

struct xdp_md {
    u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index;
};

struct __sk_buff {
    u32 len, pkt_type, mark, unused_1[6], ingress_ifindex, unused_2[31], gso_segs, unused_3[2], gso_size;
};

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const skb_load_bytes)(const void *skb, u32 offset, void *to, u32 len) = (void *)26;
static long (*const skb_change_type)(void *skb, u32 type) = (void *)32;
static long (*const redirect_map)(void *map, u64 key, u64 flags) = (void *)51;
static void *(*const ringbuf_reserve)(void *map, u64 size, u64 flags) = (void *)131;
static void (*const ringbuf_submit)(void *data, u64 flags) = (void *)132;

char licence_name[] SECTION("license") = "Apache-2.0";
