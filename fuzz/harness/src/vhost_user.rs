//! A vhost-user front end's requests, and whatever its guest has in its memory.
//!
//! An input's first part is that memory. Each further one is a request, after which the port moves
//! frames both ways. The file goes on beyond the memory, with bytes that must be neither read nor written.

use std::fs::File;
use std::io::IoSlice;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::sys::eventfd::EventFd;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, recv, sendmsg};
use vswitch_dataplane::{BATCH, Batch, Drops, PortIo};
use vswitch_netdev::VhostConnection;
use vswitch_packet::{Pool, VlanLimit};

use crate::frames::{self, ENDS, extracted};
use crate::input::{self, Choices};

const MEMORY_LEN: u64 = 8192;
const SECRET: [u8; 4096] = [0xa7; 4096];

const SET_FEATURES: u8 = 2;
const SET_MEM_TABLE: u8 = 5;
const SET_VRING_NUM: u8 = 8;
const SET_VRING_ADDR: u8 = 9;
const GET_VRING_BASE: u8 = 11;
const SET_VRING_KICK: u8 = 12;
const SET_VRING_CALL: u8 = 13;
const SET_VRING_ENABLE: u8 = 18;
/// No request: the front end cuts the memory's file short.
const TRUNCATE: u8 = 0xff;

pub fn run(input: &[u8]) {
    let mut parts = input::parts(input);
    let memory = File::from(memfd_create("guest", MFdFlags::MFD_CLOEXEC).expect("a memfd"));
    let image = parts.next().unwrap_or_default();
    memory.write_all_at(image, 0).and(memory.write_all_at(&SECRET, MEMORY_LEN)).expect("memory");
    let signal = EventFd::new().expect("an eventfd");
    let (front_end, back_end) = UnixStream::pair().expect("sockets");
    let mut connection = VhostConnection::new(&back_end).expect("descriptors");
    // A front end may of course share the secret, and a guest may have the same bytes.
    let mut is_secret = !image.contains(&SECRET[0]);
    for mut part in parts.map(Choices) {
        let [request, files] = part.bytes();
        if request == TRUNCATE {
            is_secret = false;
            memory.set_len(u64::from(files) * 64).expect("a memfd can be cut");
        } else {
            is_secret &= request != SET_MEM_TABLE || !shares_secret(part.0);
            let file = if files & 0x80 == 0 { memory.as_raw_fd() } else { signal.as_raw_fd() };
            send(&front_end, request, part.0, &vec![file; usize::from(files & 3)]);
            if !connection.handle_request().is_ok_and(|is_open| is_open) {
                break;
            }
            let _ = recv(front_end.as_raw_fd(), &mut [0; 4096], MsgFlags::MSG_DONTWAIT);
        }
        let received = move_frames(connection.io());
        let has_secret = |bytes: &[u8]| bytes.windows(32).any(|it| it == &SECRET[..32]);
        assert!(!is_secret || !received.iter().any(|packet| has_secret(packet.bytes())));
    }
    front_end.shutdown(Shutdown::Both).expect("a socket");
    let mut behind = SECRET;
    assert!(
        !is_secret || memory.read_exact_at(&mut behind, MEMORY_LEN).is_ok() && behind == SECRET
    );
}

fn shares_secret(table: &[u8]) -> bool {
    let regions = table.get(8..).unwrap_or_default().as_chunks::<32>().0;
    regions.iter().any(|region| {
        let [_, len, _, offset] = bytemuck::cast::<_, [u64; 4]>(*region);
        offset.saturating_add(len) > MEMORY_LEN
    })
}

fn send(front_end: &UnixStream, request: u8, body: &[u8], files: &[i32]) {
    const VERSION: u32 = 1;
    let header = [request.into(), VERSION, body.len() as u32];
    let parts = [IoSlice::new(bytemuck::bytes_of(&header)), IoSlice::new(body)];
    let rights = [ControlMessage::ScmRights(files)];
    let rights = &rights[..files.len().min(1)];
    sendmsg::<()>(front_end.as_raw_fd(), &parts, rights, MsgFlags::empty(), None).expect("room");
}

/// Returns what the guest has sent.
fn move_frames(mut io: PortIo) -> Batch {
    let (pool, drops, mut received) = (&mut Pool::default(), &Drops::default(), Batch::new());
    for queue in &mut io.rx {
        let before = received.len();
        queue.receive(pool, &mut received, drops);
        assert!(received.len() - before <= BATCH);
        queue.prepare_to_wait();
    }
    received.iter_mut().for_each(|packet| _ = packet.extract(VlanLimit::One));
    for queue in &mut io.tx {
        let mut frames =
            [10, 300, 300].map(|len| extracted(&frames::tcp(ENDS[0], ".", [1, 1], &vec![7; len])));
        frames[2].offload.segment_size = 100;
        queue.transmit(&mut frames, pool, drops);
    }
    received
}

pub fn seeds() -> Vec<Vec<u8>> {
    const OFFLOADS: u64 = 0x3b83;
    const MERGEABLE: u64 = 1 << 15;
    const VERSION_1: u64 = 1 << 32;
    let endings = [request(GET_VRING_BASE, 0, &[1]), vec![TRUNCATE, 1], vec![TRUNCATE, 0]];
    let features = [0, VERSION_1 | OFFLOADS, VERSION_1 | MERGEABLE | OFFLOADS];
    let seed = |(features, ending)| {
        let mut parts = vec![memory(), request(SET_FEATURES, 0, &[features])];
        parts.push(request(SET_MEM_TABLE, 2, &[2, 0, 4096, 0, 0, 4096, 4096, 4096, 4096]));
        for ring in 0..2 {
            let start = 128 * ring;
            parts.push(request(SET_VRING_NUM, 0, &[ring | 4 << 32]));
            parts.push(request(SET_VRING_ADDR, 0, &[ring, start, start + 80, start + 64, 0]));
            parts.push(request(SET_VRING_CALL, 0x81, &[ring]));
            parts.push(request(SET_VRING_KICK, 0x81, &[ring]));
            parts.push(request(SET_VRING_ENABLE, 0, &[ring | 1 << 32]));
        }
        parts.push(ending);
        input::join(&parts)
    };
    features.into_iter().zip(endings).map(seed).collect()
}

fn request(request: u8, files: u8, body: &[u64]) -> Vec<u8> {
    [&[request, files], bytemuck::cast_slice(body)].concat()
}

/// Two rings of four descriptors, an indirect table, and a frame. One buffer spans the regions, and one
/// ends with the memory.
fn memory() -> Vec<u8> {
    let descriptor =
        |address: u64, len: u64, flags: u64, next: u64| [address, len | flags << 32 | next << 48];
    let ring = |descriptors: [[u64; 2]; 4], offered: u64| {
        let available = [offered << 16 | 1 << 48, 2 | 3 << 16];
        [descriptors.as_flattened(), &available, &[0; 6]].concat()
    };
    let room = [1024, 4000, 2048, MEMORY_LEN - 200].map(|address| descriptor(address, 200, 2, 0));
    let frames = [(288, 86, 0, 0), (256, 32, 4, 0), (MEMORY_LEN - 64, 64, 1, 3), (300, 74, 0, 0)];
    let table = [descriptor(288, 12, 1, 1), descriptor(300, 74, 0, 0)];
    let words =
        [ring(room, 4), ring(frames.map(|(a, b, c, d)| descriptor(a, b, c, d)), 3), table.concat()];
    let frame = frames::tcp(ENDS[0], ".", [1, 1], &[7; 20]);
    [bytemuck::cast_slice(&words.concat()), &[0; 12][..], &frame].concat()
}
