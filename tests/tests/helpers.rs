//! FTP and TFTP between two hosts, through a firewall that hides the client behind source NAT.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use vswitch_tests::{Host, Switch, TIMEOUT, require};

/// The client may open only control connections, and the server none.
const FLOWS: &str = "
    priority=2,icmp6,actions=normal
    priority=1,ip,actions=ct(table=1,zone=1,nat)
    priority=1,ipv6,actions=ct(table=1,zone=1,nat)
    priority=0,actions=normal
    table=1,ct_state=+new-rel,in_port=client,tcp,tp_dst=21,actions=ct(commit,zone=1,alg=ftp,nat(src=10.0.0.200)),normal
    table=1,ct_state=+new-rel,in_port=client,tcp6,tp_dst=21,actions=ct(commit,zone=1,alg=ftp,nat(src=fd00::abc:200)),normal
    table=1,ct_state=+new-rel,in_port=client,udp,tp_dst=69,actions=ct(commit,zone=1,alg=tftp,nat(src=10.0.0.200)),normal
    table=1,ct_state=+new-rel,in_port=client,udp6,tp_dst=69,actions=ct(commit,zone=1,alg=tftp,nat(src=fd00::abc:200)),normal
    table=1,ct_state=+new+rel,ip,actions=ct(commit,zone=1,nat),normal
    table=1,ct_state=+new+rel,ipv6,actions=ct(commit,zone=1,nat),normal
    table=1,ct_state=+est,actions=normal
    table=1,priority=0,actions=drop
";

/// The server's address, and the one that it knows the client by.
const FAMILIES: [[&str; 2]; 2] = [["10.0.0.2", "10.0.0.200"], ["fd00::2", "fd00::abc:200"]];

fn network(port_type: &str) -> (Switch, Host, Host) {
    let switch = Switch::start();
    switch.add_bridge("br0", "");
    let client = switch.add_pod("br0", "client", port_type, "10.0.0.1/24 fd00::1/64");
    let server = switch.add_pod("br0", "server", port_type, "10.0.0.2/24 fd00::2/64");
    let mac = client.attribute("eth0", "address");
    for [_, public] in FAMILIES {
        server.sh(&format!("ip neigh add {public} lladdr {mac} dev eth0"));
    }
    switch.add_flows("br0", FLOWS);
    (switch, client, server)
}

fn file() -> Vec<u8> {
    (0..20_000_u32).flat_map(u32::to_be_bytes).skip(1).collect()
}

fn listen(host: &Host, address: IpAddr, port: u16) -> TcpListener {
    host.bind(|| TcpListener::bind((address, port)))
}

fn connect(host: &Host, listener: &TcpListener, target: SocketAddr) -> [TcpStream; 2] {
    let near = host.enter(|| TcpStream::connect_timeout(&target, TIMEOUT)).unwrap();
    let ends = [near, listener.accept().unwrap().0];
    ends.iter().for_each(|end| end.set_read_timeout(Some(TIMEOUT)).unwrap());
    ends
}

/// Sends a line, and returns it as it arrives.
fn say(mut from: &TcpStream, to: &TcpStream, line: &str) -> String {
    from.write_all(format!("{line}\r\n").as_bytes()).unwrap();
    let mut heard = String::new();
    BufReader::new(to).read_line(&mut heard).unwrap();
    heard.strip_suffix("\r\n").expect("a whole line").to_owned()
}

/// The line that starts with `verb` and says where its sender listens.
fn announce(verb: &str, end: SocketAddr) -> String {
    let (ip, port) = (end.ip(), end.port());
    let commas = format!("{},{},{}", ip.to_string().replace('.', ","), port >> 8, port & 0xff);
    match verb {
        "PORT" => format!("PORT {commas}"),
        "EPRT" => format!("EPRT |{}|{ip}|{port}|", if ip.is_ipv4() { 1 } else { 2 }),
        "PASV" => format!("227 Entering Passive Mode ({commas})."),
        _ => format!("229 Entering Extended Passive Mode (|||{port}|)"),
    }
}

fn ftp(port_type: &str) {
    let (_switch, client, server) = network(port_type);
    let modes = [&["PORT", "PASV", "EPRT", "EPSV", "PORT"][..], &["EPRT", "EPSV", "EPRT"]];
    for (addresses, modes) in FAMILIES.into_iter().zip(modes) {
        let [address, public]: [IpAddr; 2] = addresses.map(|it| it.parse().unwrap());
        let [user, daemon] = connect(&client, &listen(&server, address, 21), (address, 21).into());
        let exchange = |command, reply| {
            assert_eq!(
                [say(&user, &daemon, command), say(&daemon, &user, reply)],
                [command, reply]
            );
        };
        exchange("USER anonymous", "230 Welcome");
        for &mode in modes {
            let [mut sender, mut receiver] = if matches!(mode, "PORT" | "EPRT") {
                let listener = listen(&client, user.local_addr().unwrap().ip(), 0);
                let own = listener.local_addr().unwrap();
                let target = SocketAddr::new(public, own.port());
                assert_eq!(say(&user, &daemon, &announce(mode, own)), announce(mode, target));
                assert_eq!(say(&daemon, &user, "200 OK"), "200 OK");
                connect(&server, &listener, target)
            } else {
                let listener = listen(&server, address, 0);
                let target = listener.local_addr().unwrap();
                let reply = announce(mode, target);
                assert_eq!(
                    [say(&user, &daemon, mode), say(&daemon, &user, &reply)],
                    [mode, &reply]
                );
                let [near, far] = connect(&client, &listener, target);
                [far, near]
            };
            assert_eq!(sender.peer_addr().unwrap().ip(), public);
            exchange("RETR file", "150 Sending");
            let sending = std::thread::spawn(move || sender.write_all(&file()).unwrap());
            let mut received = Vec::new();
            receiver.read_to_end(&mut received).unwrap();
            sending.join().unwrap();
            assert!(received == file(), "the file was damaged after {mode}");
        }
        exchange("QUIT", "221 Goodbye");
    }
    assert_eq!([client.checksum_errors(), server.checksum_errors()], [0, 0]);
}

#[test]
fn ftp_on_default_ports() {
    require!();
    ftp("");
}

#[test]
fn ftp_on_afxdp_ports() {
    require!();
    ftp("type=afxdp");
}

fn bind(host: &Host, port: u16) -> UdpSocket {
    let socket = host.bind(|| UdpSocket::bind(("::", port)));
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket
}

/// Sends a datagram, which must be the next to arrive, and returns whom it came from.
fn pass(from: &UdpSocket, target: SocketAddr, to: &UdpSocket, datagram: &[u8]) -> SocketAddr {
    from.send_to(datagram, target).unwrap();
    let mut buffer = [0; 1024];
    let (len, source) = to.recv_from(&mut buffer).unwrap();
    assert_eq!(&buffer[..len], datagram);
    source
}

#[test]
fn tftp_admits_one_answer_from_a_new_port() {
    require!();
    let (_switch, client, server) = network("");
    for addresses in FAMILIES {
        let [address, public]: [IpAddr; 2] = addresses.map(|it| it.parse().unwrap());
        let [user, daemon] = [bind(&client, 0), bind(&server, 69)];
        let [transfer, stranger] = [bind(&server, 0), bind(&server, 0)];
        let asker = pass(&user, (address, 69).into(), &daemon, b"\0\x01file\0octet\0");
        assert_eq!(asker.ip().to_canonical(), public);
        for (block, data) in (1_u16..).map(u16::to_be_bytes).zip(file().chunks(512)) {
            let answerer = pass(&transfer, asker, &user, &[&[0, 3], &block[..], data].concat());
            assert_eq!(pass(&user, answerer, &transfer, [[0, 4], block].as_flattened()), asker);
            stranger.send_to(b"this must not arrive", asker).unwrap();
        }
    }
}
