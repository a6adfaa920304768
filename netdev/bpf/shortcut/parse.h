/* Reading a frame's headers, as dataplane/src/shortcut/headers.rs does. */

#pragma once

#include "table.h"

enum { ETHERNET_LEN = 14, IPV4_LEN = 20, IPV6_LEN = 40, TCP_LEN = 20, UDP_LEN = 8 };
enum { TYPE_IPV4 = 0x0800, TYPE_IPV6 = 0x86dd };
enum { HOP_BY_HOP = 0, ROUTING = 43, FRAGMENT = 44, DESTINATION_OPTIONS = 60 };
enum { ECHO_REPLY = 0, ECHO = 8, ECHO_V6 = 128, ECHO_REPLY_V6 = 129 };
/* No TCP sends less. Smaller segments would make one frame cost the kernel thousands. */
enum { MIN_SEGMENT_SIZE = 48 };

enum shape {
    OF_NO_FLOW,
    UNUSUAL, /* A fragment, say. Only its addresses have been read. */
    USUAL,
};

/* `len` is what the IP header gives for its payload, which starts at `offset`. */
INLINE enum shape parse_transport(struct __sk_buff *skb, struct frame *frame, struct transport *header,
                                  u32 offset, u32 len)
{
    union flow *flow = &frame->flow;
    u32 header_len = UDP_LEN, type = BIG16(header->ports[0]) >> 8;
    if (len < UDP_LEN || len > skb->len - offset)
        return UNUSUAL;
    flow->ports[0] = header->ports[0];
    flow->ports[1] = header->ports[1];

    if (flow->protocol == TCP) {
        u64 control = BIG16(header->tcp_control);
        header_len = (control >> 12) * 4;
        if (len < TCP_LEN || header_len < TCP_LEN || header_len > len)
            return UNUSUAL;
        frame->details |= (control & 0xfff) << TCP_FLAGS_SHIFT;
    } else if (flow->protocol == UDP) {
        u32 udp_len = BIG16(header->udp_len_or_echo_id);
        if (udp_len < UDP_LEN || udp_len > len)
            return UNUSUAL;
    } else if (flow->is_ipv6 ? flow->protocol == ICMPV6 && (type == ECHO_V6 || type == ECHO_REPLY_V6)
                             : flow->protocol == ICMP && (type == ECHO || type == ECHO_REPLY)) {
        flow->ports[1] = header->udp_len_or_echo_id;
    } else {
        return OF_NO_FLOW;
    }

    u32 segment_size = skb->gso_size, segment_len = offset + header_len + segment_size;
    frame->wire_len = segment_size && segment_len < skb->len ? segment_len : skb->len;
    return segment_size && segment_size < MIN_SEGMENT_SIZE ? UNUSUAL : USUAL;
}

INLINE enum shape parse_ipv4(struct __sk_buff *skb, struct frame *frame)
{
    struct ipv4 *ip = &frame->v4;
    frame->flow.addresses[0] = ip->addresses[0];
    frame->flow.addresses[1] = ip->addresses[1];
    frame->flow.protocol = ip->protocol;
    frame->details = (u64)ip->tos << TOS_SHIFT | (u64)ip->ttl << TTL_SHIFT;
    u32 len = BIG16(ip->len);
    if (ip->version_and_len != 0x45 || ip->fragment & BIG16(0x3fff) || len < IPV4_LEN)
        return UNUSUAL;
    return parse_transport(skb, frame, &ip->transport, ETHERNET_LEN + IPV4_LEN, len - IPV4_LEN);
}

INLINE enum shape parse_ipv6(struct __sk_buff *skb, struct frame *frame)
{
    struct ipv6 *ip = &frame->v6;
    u32 first = BIG32(ip->class_and_label), next = ip->protocol;
    __builtin_memcpy(frame->flow.addresses, ip->addresses, sizeof ip->addresses);
    frame->flow.protocol = next;
    frame->flow.is_ipv6 = 1;
    frame->details = (first & 0xfffffff) | (u64)ip->ttl << TTL_SHIFT;
    if (first >> 28 != 6 || next == HOP_BY_HOP || next == ROUTING || next == FRAGMENT ||
        next == DESTINATION_OPTIONS)
        return UNUSUAL;
    return parse_transport(skb, frame, &ip->transport, ETHERNET_LEN + IPV6_LEN, BIG16(ip->payload_len));
}

/* The kernel has taken the outer VLAN tag out of the frame. A frame with two is of no flow. */
INLINE enum shape parse(struct __sk_buff *skb, struct frame *frame)
{
    load_start(skb, frame->macs, ETHERNET_LEN + sizeof frame->v6, sizeof frame->room);
    __builtin_memset(&frame->flow, 0, sizeof frame->flow);
    __builtin_memcpy(frame->flow.macs, frame->macs, sizeof frame->macs);
    if (skb->vlan_present) {
        frame->flow.tag_type = skb->vlan_proto;
        frame->flow.tag_control = BIG16((u16)skb->vlan_tci);
    }
    if (frame->type == BIG16(TYPE_IPV4) && skb->len >= ETHERNET_LEN + IPV4_LEN)
        return parse_ipv4(skb, frame);
    if (frame->type == BIG16(TYPE_IPV6) && skb->len >= ETHERNET_LEN + IPV6_LEN)
        return parse_ipv6(skb, frame);
    return OF_NO_FLOW;
}
