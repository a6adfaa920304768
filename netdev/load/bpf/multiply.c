/* Turns each frame that the generator sends into many, each of another connection. */
#include "../../bpf/kernel.h"
#include "frame.h"

enum { COPIES = 48, BROADCAST = 8 };
/* A prime above any number of connections, so that stepping by it visits all in a scattered order. */
#define STRIDE 2654435761ull

struct exit {
    u32 index, program;
};

MAP(exits, MAP_DEVMAP, COPIES, struct exit);

const volatile u32 connections = 1;
u64 offered;

SECTION("xdp") int copy(struct xdp_md *context)
{
    return redirect_map(&exits, 0, BROADCAST);
}

SECTION("xdp/devmap") int vary(struct xdp_md *context)
{
    struct frame *frame = (void *)(long)context->data;
    if ((void *)(frame + 1) > (void *)(long)context->data_end || !is_load(frame))
        return XDP_DROP;
    u32 connection = offered++ % connections * STRIDE % connections;
    frame->ports[0] = network_order(FIRST_SOURCE_PORT + connection % SOURCE_PORTS);
    if (frame->protocol == TCP) {
        frame->tcp_sequence = ~frame->ports[0];
        return XDP_PASS;
    }
    frame->ports[1] = network_order(FIRST_DESTINATION_PORT + connection / SOURCE_PORTS);
    frame->udp.payload[0] = ~frame->ports[0];
    frame->udp.payload[1] = ~frame->ports[1];
    return XDP_PASS;
}
