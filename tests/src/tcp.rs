//! TCP through a switch: an echo server, and a client that checks what comes back.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, TryRecvError};
use std::thread::{self, JoinHandle};

use socket2::{Domain, SockRef, Socket, Type};

use crate::{Host, TIMEOUT, digest, noise, wait_until};

/// Listens on every address of a host. It tells each client the two ends of the connection as it
/// sees them, and then echoes.
pub struct TcpServer {
    listener: TcpListener,
    acceptor: Option<JoinHandle<()>>,
}

impl TcpServer {
    pub fn start(host: &Host, port: u16) -> Self {
        let listener = host.bind(|| TcpListener::bind((Ipv6Addr::UNSPECIFIED, port)));
        let accepting = listener.try_clone().expect("a spare descriptor");
        let acceptor = thread::spawn(move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                // A failure here is the client's to notice.
                thread::spawn(move || serve(&stream));
            }
        });
        Self { listener, acceptor: Some(acceptor) }
    }
}

impl Drop for TcpServer {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
        self.acceptor.take().map(JoinHandle::join);
    }
}

fn serve(mut stream: &TcpStream) -> io::Result<u64> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let [client, server] = [stream.peer_addr()?, stream.local_addr()?].map(|end| end.ip());
    stream
        .write_all(format!("{} {}\n", client.to_canonical(), server.to_canonical()).as_bytes())?;
    io::copy(&mut BufReader::with_capacity(1 << 16, stream), &mut stream)
}

/// A connection to a [`TcpServer`].
pub struct Connection {
    stream: TcpStream,
    rounds: u64,
    /// The client's address, as the server sees it.
    pub client: String,
    /// The server's own address.
    pub server: String,
}

impl Connection {
    /// Connects to a target such as `10.0.0.2:80`.
    #[track_caller]
    pub fn open(host: &Host, target: &str) -> Self {
        let target = target.parse().expect("an address and a port");
        let stream = host.enter(|| TcpStream::connect_timeout(&target, TIMEOUT));
        let stream = stream.expect("the server is reachable");
        stream.set_read_timeout(Some(TIMEOUT)).expect("a valid timeout");
        stream.set_write_timeout(Some(TIMEOUT)).expect("a valid timeout");
        let mut greeting = String::new();
        BufReader::new(&stream).read_line(&mut greeting).expect("the server's greeting arrives");
        let (client, server) = greeting.trim().split_once(' ').expect("the greeting is intact");
        Self { client: client.to_owned(), server: server.to_owned(), stream, rounds: 0 }
    }

    /// Sends `len` bytes, which must come back with the same hash.
    #[track_caller]
    pub fn echo(&mut self, len: usize) {
        self.rounds += 1;
        let (sent, mut received) = (noise(self.rounds, len), vec![0; len]);
        let outcome = thread::scope(|scope| {
            scope.spawn(|| (&self.stream).write_all(&sent));
            (&self.stream).read_exact(&mut received)
        });
        outcome.expect("the whole stream comes back");
        assert_eq!(digest(&received), digest(&sent), "the stream was damaged");
    }

    /// Keeps the connection busy before, while and after `event` runs.
    pub fn busy_during(&mut self, event: impl FnOnce()) {
        const ROUND: usize = 256 << 10;
        self.echo(ROUND);
        thread::scope(|scope| {
            // Dropping the sender ends the loop, even if `event` panics.
            let (_running, finished) = mpsc::channel::<()>();
            let connection = &mut *self;
            scope.spawn(move || {
                while finished.try_recv() == Err(TryRecvError::Empty) {
                    connection.echo(ROUND);
                }
            });
            event();
        });
        self.echo(ROUND);
    }
}

/// Shows that a connection is not answered: it is still pending after the counter `dropped` rises.
#[track_caller]
pub fn assert_refused(host: &Host, target: &str, dropped: impl Fn() -> u64) {
    let before = dropped();
    let target: SocketAddr = target.parse().expect("an address and a port");
    let kind = Type::STREAM.nonblocking();
    let socket = host.enter(|| Socket::new(Domain::for_address(target), kind, None));
    let socket = socket.expect("a socket");
    socket.connect(&target.into()).expect_err("connecting takes time");
    wait_until(&format!("a connection to {target} to be dropped"), || dropped() > before);
    assert_eq!(socket.peer_addr().err().map(|error| error.kind()), Some(ErrorKind::NotConnected));
}
