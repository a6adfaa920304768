#include "kernel.h"

MAP(sockets, MAP_XSKMAP, 1024, u32);

/* A frame on a queue that has no socket is dropped: it must not reach the host's stack. */
SECTION("xdp.frags") int vswitch(struct xdp_md *frame)
{
    return redirect_map(&sockets, frame->rx_queue_index, XDP_DROP);
}

/* The same, for a kernel that knows no frames of several buffers. */
SECTION("xdp") int vswitch_single(struct xdp_md *frame)
{
    return redirect_map(&sockets, frame->rx_queue_index, XDP_DROP);
}
