/* The little of the kernel's BPF interface that we use, so that no headers need be installed. */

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

enum { MAP_DEVMAP = 14, MAP_XSKMAP = 17 };
enum { XDP_DROP = 1, XDP_PASS = 2 };

struct xdp_md {
    u32 data, data_end, data_meta, ingress_ifindex, rx_queue_index;
};

static long (*const redirect_map)(void *map, u64 key, u64 flags) = (void *)51;

char licence_name[] SECTION("license") = "Apache-2.0";
