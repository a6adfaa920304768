/* Turns each frame that the generator sends into many, each of another connection. */
#include "../../../netdev/bpf/kernel.h"
#include "frame.h"

enum { COPIES = 48, BROADCAST = 8 };
/* A prime above any number of connections, so that stepping by it visits all in a scattered order. */
#define STRIDE 2654435761ull

struct exit {
    u32 index, program;
};

MAP(exits, MAP_DEVMAP, COPIES, struct exit);

/* As in `src/flood.rs`. */
enum { ORDINARY, HEADERS, SYNS, FRAGMENTS, MACS };
enum { ANY_PORTS = 40000 * SOURCE_PORTS };

const volatile u32 connections = 1, flood = ORDINARY;
u64 offered;

SECTION("xdp") int copy(struct xdp_md *context)
{
    return redirect_map(&exits, 0, BROADCAST);
}

static inline void set_id(struct frame *frame, u16 id)
{
    /* The original's is 0. */
    u32 sum = frame->ip_checksum + (u16)~id;
    frame->ip[2] = id;
    frame->ip_checksum = sum + (sum >> 16);
}

SECTION("xdp/devmap") int vary(struct xdp_md *context)
{
    struct frame *frame = (void *)(long)context->data;
    if ((void *)(frame + 1) > (void *)(long)context->data_end || !is_load(frame))
        return XDP_DROP;
    u64 serial = offered++;
    u32 choices = flood == HEADERS || flood == SYNS ? ANY_PORTS : connections;
    u32 connection = serial % choices * STRIDE % choices;
    u16 destination = network_order(FIRST_DESTINATION_PORT + connection / SOURCE_PORTS);
    frame->ports[0] = network_order(FIRST_SOURCE_PORT + connection % SOURCE_PORTS);
    if (frame->protocol == TCP) {
        frame->tcp_sequence[0] = ~frame->ports[0];
        if (flood == SYNS) {
            frame->ports[1] = destination;
            frame->tcp_sequence[1] = ~destination;
        }
        return XDP_PASS;
    }
    frame->ports[1] = destination;
    frame->udp.payload[0] = ~frame->ports[0];
    frame->udp.payload[1] = ~frame->ports[1];
    if (flood == FRAGMENTS)
        set_id(frame, serial);
    if (flood == MACS) {
        frame->source_mac[0] = network_order(0x0600);
        frame->source_mac[1] = serial >> 16;
        frame->source_mac[2] = serial;
    }
    return XDP_PASS;
}
