//! A TCP transfer between two real stacks.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::sandbox::{DEADLINE, Pod};

/// Sends 4 MiB to the listener and back, checking every byte, and every checksum at the client.
pub fn echo(listener: TcpListener, client: &Pod) {
    let data: Vec<u8> = (0..4 << 20).map(|at| (at % 251) as u8).collect();
    let address = listener.local_addr().unwrap();
    let near = client.enter(|| TcpStream::connect_timeout(&address, DEADLINE).unwrap());
    let (far, _) = listener.accept().unwrap();
    for (mut from, mut to) in [(&near, &far), (&far, &near)] {
        from.set_write_timeout(Some(DEADLINE)).unwrap();
        to.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut received = vec![0; data.len()];
        thread::scope(|scope| {
            scope.spawn(|| from.write_all(&data).unwrap());
            to.read_exact(&mut received).unwrap();
        });
        assert!(received == data);
    }
    let errors = client.sh("nstat -asz TcpInCsumErrors");
    assert_eq!(errors.split_whitespace().nth(2), Some("0"), "{errors}");
}
