vlans:
  office:
    vid: 100
    faucet_vips: [10.0.1.254/24, "fd00:1::254/64"]
  servers:
    vid: 200
    faucet_vips: [10.0.2.254/24, "fd00:2::254/64"]

routers:
  between-vlans:
    vlans: [office, servers]

acls:
  no-telnet:
    - rule: {eth_type: 0x800, ip_proto: 6, tcp_dst: 23, actions: {allow: false}}
    - rule: {actions: {allow: true}}

dps:
  br0:
    dp_id: 1
    hardware: Open vSwitch
    interfaces:
      1: {name: desk, native_vlan: office, acls_in: [no-telnet]}
      2: {name: printer, native_vlan: office}
      3: {name: server, native_vlan: servers}
      4: {name: trunk, tagged_vlans: [office, servers]}
