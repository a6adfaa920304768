/* Carrying out a slot's recipe, in a tc program. */

#pragma once

#include "parse.h"

enum { REFUSED_FRAME_SHIFT = 40 };
/* A queue is a class of the qdisc 1:, as in OVS. */
enum { QUEUES_HANDLE = 1 << 16 };

INLINE u16 fold(u64 sum)
{
    u32 half = (sum + (sum << 32 | sum >> 32)) >> 32;
    return (half + (half << 16 | half >> 16)) >> 16;
}

/* RFC 1624. */
INLINE u16 updated(u16 checksum, u32 change)
{
    return ~fold((u16)~checksum + change);
}

/* The kernel takes the checksum of a frame to be unfinished if any is. But that may be one further in,
 * inside a pod's own tunnel. One that is unfinished holds the sum of the pseudo-header. */
INLINE int has_finished_udp_checksum(struct __sk_buff *skb, union flow *flow, struct transport *header)
{
    if (flow->protocol != UDP || skb->gso_size)
        return 0;
    u64 sum = BIG16(UDP) + header->udp_len_or_echo_id;
    UNROLLED for (u32 i = 0; i < LENGTH(flow->addresses); i++)
        sum += flow->addresses[i];
    return header->udp_checksum != fold(sum);
}

/* Stores the IP header at `ip`, which has been changed already, and makes the transport header follow. */
INLINE long store_headers(struct __sk_buff *skb, struct recipe *recipe, void *ip, u32 ip_len)
{
    struct transport *header = ip + ip_len;
    u32 offset = ETHERNET_LEN + ip_len, protocol = recipe->before.protocol;
    if (has_finished_udp_checksum(skb, &recipe->before, header)) {
        __builtin_memcpy(header->ports, recipe->after.ports, sizeof header->ports);
        if (header->udp_checksum)
            header->udp_checksum =
                updated(header->udp_checksum, recipe->address_change + recipe->port_change) ?: 0xffff;
        return skb_store_bytes(skb, ETHERNET_LEN, ip, ip_len + UDP_LEN, RECOMPUTE_CHECKSUM);
    }

    u32 checksum = offset + (protocol == TCP ? 16 : protocol == UDP ? 6 : 2);
    u64 flags = sizeof(u16) | (protocol == UDP ? ZERO_IS_NO_CHECKSUM : 0);
    long failure = skb_store_bytes(skb, ETHERNET_LEN, ip, ip_len, RECOMPUTE_CHECKSUM);
    if (recipe->address_change)
        failure |= l4_csum_replace(skb, checksum, 0, recipe->address_change, flags | IN_PSEUDO_HEADER);
    if (recipe->port_change)
        failure |= skb_store_bytes(skb, offset, recipe->after.ports, sizeof header->ports, 0) |
                   l4_csum_replace(skb, checksum, 0, recipe->port_change, flags);
    return failure;
}

INLINE long rewrite_ip(struct __sk_buff *skb, struct frame *frame, struct recipe *recipe)
{
    u64 change = recipe->details_change;
    if (recipe->before.is_ipv6) {
        struct ipv6 *ip = &frame->v6;
        ip->class_and_label ^= BIG32((u32)change);
        ip->ttl ^= change >> TTL_SHIFT;
        __builtin_memcpy(ip->addresses, recipe->after.addresses, sizeof ip->addresses);
        return store_headers(skb, recipe, ip, IPV6_LEN);
    }
    struct ipv4 *ip = &frame->v4;
    ip->tos ^= change >> TOS_SHIFT;
    ip->ttl ^= change >> TTL_SHIFT;
    __builtin_memcpy(ip->addresses, recipe->after.addresses, sizeof ip->addresses);
    if (recipe->header_change)
        ip->checksum = updated(ip->checksum, recipe->header_change);
    return store_headers(skb, recipe, ip, IPV4_LEN);
}

INLINE long rewrite(struct __sk_buff *skb, struct frame *frame, struct recipe *recipe)
{
    long failure = 0;
    if (recipe->changes & NEW_MACS)
        failure |= skb_store_bytes(skb, 0, recipe->after.macs, sizeof recipe->after.macs, 0);
    if (recipe->changes & NEW_IP)
        failure |= rewrite_ip(skb, frame, recipe);
    if (recipe->changes & NEW_TAG) {
        failure |= skb_vlan_pop(skb);
        if (recipe->after.tag_type)
            failure |= skb_vlan_push(skb, recipe->after.tag_type, BIG16(recipe->after.tag_control));
    }
    skb->mark = recipe->mark_after;
    if (recipe->after.queue)
        skb->priority = QUEUES_HANDLE | recipe->after.queue;
    return failure;
}

INLINE long set_tunnel(struct __sk_buff *skb, struct tunnel_key *key, union tunnel *tunnel)
{
    *key = (struct tunnel_key){.id = tunnel->id, .tos = tunnel->tos, .ttl = tunnel->ttl};
    __builtin_memcpy(key->remote, tunnel->remote, sizeof key->remote);
    __builtin_memcpy(key->local, tunnel->local, sizeof key->local);
    long failure = skb_set_tunnel_key(skb, key, sizeof *key, tunnel->flags);
    if (tunnel->options_len == 4)
        failure |= skb_set_tunnel_opt(skb, tunnel->options, 4);
    else if (tunnel->options_len)
        failure |= skb_set_tunnel_opt(skb, tunnel->options, sizeof tunnel->options);
    return failure;
}

INLINE int carry(struct __sk_buff *skb, struct frame *frame)
{
    struct slot *slot = element(&slots, frame->slot);
    if (!slot)
        return TC_ACT_SHOT;
    struct recipe *recipe = &slot->recipe;
    __sync_fetch_and_add(&slot->packets, 1);
    __sync_fetch_and_add(&slot->bytes, skb->len);
    slot->used = ktime_get_coarse_ns();

    long failure = rewrite(skb, frame, recipe);
    if (recipe->way == WAY_TUNNEL)
        failure |= set_tunnel(skb, &frame->key, &recipe->tunnel);
    else if (recipe->way == WAY_INTERNAL)
        failure |= skb_change_type(skb, PACKET_OTHERHOST);

    if (!failure && recipe->way != WAY_CHECKED)
        return redirect(recipe->device, 0);
    if (failure || clone_redirect(skb, recipe->device, 0))
        __sync_fetch_and_add(&slot->refused, (1ull << REFUSED_FRAME_SHIFT) + skb->len);
    return TC_ACT_SHOT;
}
