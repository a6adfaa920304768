"""Flows that are made to a size."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from ipaddress import IPv4Address

from pipeline import POD_A_PORT, POD_B_PORT, Pipeline

MATCHES = ("ip,nw_src={}", "ip,nw_dst={}", "tcp,nw_dst={},tp_dst=443", "udp,nw_src={},tp_dst=53")


def _address(number: int) -> IPv4Address:
    return IPv4Address("10.0.0.0") + number


def policy_flows(count: int) -> str:
    """In 4 tables, with 4 masks and 100 priorities."""
    return "".join(
        f"table={(50, 60, 90, 100)[n % 4]},priority={200 + n % 100},"
        f"{MATCHES[n // 4 % 4].format(_address(n))},"
        f"actions=load:{n}->NXM_NX_REG5[],resubmit(,101)\n"
        for n in range(count)
    )


def _above_forwarding(base: Pipeline, flows: Iterable[str], groups: str = "") -> Pipeline:
    forwarding = (
        f"priority=1,in_port={POD_A_PORT},actions=output:{POD_B_PORT}",
        f"priority=1,in_port={POD_B_PORT},actions=output:{POD_A_PORT}",
    )
    return replace(base, flows="\n".join((*flows, *forwarding)), groups=groups)


def only_forwarding(base: Pipeline) -> Pipeline:
    return _above_forwarding(base, ())


def with_flows(base: Pipeline, count: int) -> Pipeline:
    """A packet is looked up among them all, and matches none."""
    matches = (MATCHES[n % 4].format(_address(n)) for n in range(count))
    flows = (f"priority={200 + n % 100},{match},actions=drop" for n, match in enumerate(matches))
    return _above_forwarding(base, flows)


def with_masks(base: Pipeline, count: int) -> Pipeline:
    """Each flow has its own mask. They are not prefixes, so each must be tried."""
    flows = (
        f"priority=200,ip,nw_src=255.255.255.255/{IPv4Address(0xFF000000 | 2 * n + 1)},actions=drop"
        for n in range(count)
    )
    return _above_forwarding(base, flows)


def with_conjunctions(base: Pipeline, count: int) -> Pipeline:
    """Rules of three clauses. A packet meets one clause of every rule, and all three of none."""
    rules = range(1, count + 1)
    flows = [f"priority=200,udp,actions={','.join(f'conjunction({n},3/3)' for n in rules)}"]
    for n in rules:
        flows.append(f"priority=200,ip,nw_src={_address(n)},actions=conjunction({n},1/3)")
        flows.append(f"priority=200,ip,nw_dst={_address(n)},actions=conjunction({n},2/3)")
        flows.append(f"priority=190,conj_id={n},actions=drop")
    return _above_forwarding(base, flows)


def with_buckets(base: Pipeline, count: int) -> Pipeline:
    """Every request goes through a select group."""
    buckets = (f",bucket=actions=set_field:{n}->reg3,output:{POD_B_PORT}" for n in range(count))
    flow = f"priority=200,in_port={POD_A_PORT},actions=group:1"
    return _above_forwarding(base, [flow], f"group_id=1,type=select{''.join(buckets)}")
