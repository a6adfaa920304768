/* Moves frames between two devices with no switching at all, to show what the kernel allows.
 * It sends with AF_XDP, and receives with AF_XDP or from an AF_PACKET ring.
 *
 * Usage: forwarder afxdp|packet DEVICE DEVICE */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_link.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <xdp/xsk.h>

enum { BATCH = 64, RING = 2048, FRAME = 2048, SEND_FRAMES = 256 };

struct port {
    char *frames; /* RING for receiving, then SEND_FRAMES for sending. */
    struct xsk_socket *socket;
    struct xsk_ring_prod fill, tx;
    struct xsk_ring_cons rx, done;
    unsigned queued, completed;
    char *slots; /* The AF_PACKET ring. */
    unsigned next_slot;
};

static void check(bool ok, const char *step)
{
    if (!ok)
        err(1, "cannot %s", step);
}

static char *map(size_t size, int flags, int fd)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_POPULATE, fd, 0);
    check(memory != MAP_FAILED, "map memory");
    return memory;
}

static void open_xdp(struct port *port, const char *device, bool receive)
{
    size_t size = (RING + SEND_FRAMES) * FRAME;
    struct xsk_umem *umem;
    struct xsk_umem_config layout = {.fill_size = RING, .comp_size = RING, .frame_size = FRAME};
    port->frames = map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    errno = -xsk_umem__create(&umem, port->frames, size, &port->fill, &port->done, &layout);
    check(!errno, "register memory");

    struct xsk_socket_config config = {
        .rx_size = RING,
        .tx_size = RING,
        .libxdp_flags = receive ? 0 : XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        .xdp_flags = XDP_FLAGS_DRV_MODE,
        .bind_flags = XDP_COPY,
    };
    struct xsk_ring_cons *rx = receive ? &port->rx : NULL;
    errno = -xsk_socket__create(&port->socket, device, 0, umem, rx, &port->tx, &config);
    check(!errno, "open an AF_XDP socket");

    for (unsigned i = 0; i < RING; i++)
        *xsk_ring_prod__fill_addr(&port->fill, i) = i * FRAME;
    xsk_ring_prod__submit(&port->fill, RING);
}

static void open_packet(struct port *port, const char *device)
{
    int fd = socket(AF_PACKET, SOCK_RAW, 0), version = TPACKET_V2;
    struct tpacket_req ring = {BATCH * FRAME, RING / BATCH, FRAME, RING};
    struct sockaddr_ll address = {AF_PACKET, htons(ETH_P_ALL), .sll_ifindex = if_nametoindex(device)};
    check(!setsockopt(fd, SOL_PACKET, PACKET_VERSION, &version, sizeof version), "open AF_PACKET");
    check(!setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &ring, sizeof ring), "make a ring");
    port->slots = map(RING * FRAME, MAP_SHARED, fd);
    check(!bind(fd, (struct sockaddr *)&address, sizeof address), "bind AF_PACKET");
}

static void queue(struct port *port, const char *frame, unsigned len)
{
    __u64 address = (RING + port->queued % SEND_FRAMES) * FRAME;
    memcpy(port->frames + address, frame, len);
    *xsk_ring_prod__tx_desc(&port->tx, port->queued++) = (struct xdp_desc){address, len, 0};
}

/* Returns when all have gone, so the rings always have room for the next batch. */
static void send_queued(struct port *port)
{
    if (port->queued != port->completed)
        xsk_ring_prod__submit(&port->tx, port->queued - port->completed);
    while (port->queued != port->completed) {
        sendto(xsk_socket__fd(port->socket), NULL, 0, MSG_DONTWAIT, NULL, 0);
        unsigned first, count = xsk_ring_cons__peek(&port->done, BATCH, &first);
        xsk_ring_cons__release(&port->done, count);
        port->completed += count;
    }
}

static void receive_xdp(struct port *from, struct port *to)
{
    unsigned first, count = xsk_ring_cons__peek(&from->rx, BATCH, &first);
    if (!count)
        return;
    for (unsigned i = first; i != first + count; i++)
        __builtin_prefetch(from->frames + xsk_ring_cons__rx_desc(&from->rx, i)->addr);
    for (unsigned i = first; i != first + count; i++) {
        const struct xdp_desc *frame = xsk_ring_cons__rx_desc(&from->rx, i);
        queue(to, from->frames + frame->addr, frame->len);
        *xsk_ring_prod__fill_addr(&from->fill, i) = frame->addr;
    }
    xsk_ring_cons__release(&from->rx, count);
    xsk_ring_prod__submit(&from->fill, count);
}

static void receive_packet(struct port *from, struct port *to)
{
    for (int i = 0; i < BATCH; i++, from->next_slot++) {
        struct tpacket2_hdr *slot = (void *)(from->slots + from->next_slot % RING * FRAME);
        if (!(__atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
            return;
        queue(to, (char *)slot + slot->tp_mac, slot->tp_snaplen);
        __atomic_store_n(&slot->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4 || (strcmp(argv[1], "afxdp") && strcmp(argv[1], "packet")))
        errx(2, "usage: forwarder afxdp|packet DEVICE DEVICE");
    bool xdp = !strcmp(argv[1], "afxdp");
    static struct port ports[2];
    for (int i = 0; i < 2; i++) {
        open_xdp(&ports[i], argv[2 + i], xdp);
        if (!xdp)
            open_packet(&ports[i], argv[2 + i]);
    }
    for (int i = 0;; i = !i) {
        (xdp ? receive_xdp : receive_packet)(&ports[i], &ports[!i]);
        send_queued(&ports[!i]);
    }
}
