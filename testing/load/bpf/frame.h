/* The frames of `src/frame.rs`, in 16-bit words. */

enum { FIRST_SOURCE_PORT = 10000, SOURCE_PORTS = 50000, FIRST_DESTINATION_PORT = 5000 };
enum { TCP = 6, UDP = 17, SEGMENT_LEN = 26 };

struct frame {
    u16 destination_mac[3], source_mac[3], type;
    u16 ip[4];
    unsigned char ttl, protocol;
    u16 ip_checksum, ips[4];
    u16 ports[2];
    union {
        struct {
            u16 len, checksum, payload[9];
        } udp;
        u16 tcp_sequence[2];
    };
};

static inline u16 network_order(u16 value)
{
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? value : __builtin_bswap16(value);
}

static inline int is_load(const struct frame *frame)
{
    return frame->type == network_order(0x0800) && (frame->protocol == UDP || frame->protocol == TCP);
}
