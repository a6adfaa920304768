//! The Unix socket of `options:stream` and `options:pstream`, which joins two dummy interfaces.
//!
//! Each frame on it follows its length, in two bytes.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::Mutex;
use vswitch_config::Stream;
use vswitch_dataplane::Dummy;

const POLL_INTERVAL: Duration = Duration::from_millis(2);
const READ_LEN: usize = 1 << 16;

pub struct Cable {
    path: PathBuf,
    listener: Option<UnixListener>,
    sender: Mutex<Option<UnixStream>>,
    receiver: Mutex<Option<(UnixStream, Vec<u8>)>>,
}

impl Cable {
    pub fn open(stream: &Stream) -> io::Result<Arc<Self>> {
        let (path, listener) = match stream {
            Stream::Connect(path) => (path, None),
            Stream::Listen(path) => (path, Some(UnixListener::bind(path)?)),
        };
        listener.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
        let (sender, receiver) = Default::default();
        Ok(Arc::new(Self { path: path.clone(), listener, sender, receiver }))
    }

    /// Gives `dummy` what arrives, for as long as both last.
    pub fn attach(self: &Arc<Self>, dummy: &Arc<Dummy>) -> io::Result<()> {
        let (cable, dummy) = (Arc::downgrade(self), Arc::downgrade(dummy));
        let deliver =
            move || cable.upgrade().zip(dummy.upgrade()).map(|(it, dummy)| it.deliver(&dummy));
        let run = move || {
            while deliver().is_some() {
                thread::sleep(POLL_INTERVAL);
            }
        };
        thread::Builder::new().name("cable".into()).spawn(run).map(drop)
    }

    /// With nothing at the other end, the frame is lost as on any cable.
    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        let len = u16::try_from(frame.len()).map_err(io::Error::other)?.to_be_bytes();
        let mut sender = self.sender.lock();
        let sent = sender.as_mut().map_or(Ok(()), |it| it.write_all(&[&len, frame].concat()));
        // After a part of a frame, the rest of the stream would make no sense.
        sent.inspect_err(|_| drop(sender.take().map(|it| it.shutdown(std::net::Shutdown::Both))))
    }

    /// Connects if it must. Returns how many frames had arrived.
    pub fn deliver(&self, dummy: &Dummy) -> usize {
        let mut receiver = self.receiver.lock();
        if receiver.is_none() {
            *receiver = self.connect().ok().map(|stream| (stream, Vec::new()));
        }
        let Some((stream, unread)) = &mut *receiver else { return 0 };
        let read = stream.take(READ_LEN as u64).read_to_end(unread);
        let (mut rest, mut count) = (&unread[..], 0);
        while let Some((len, body)) = rest.split_first_chunk()
            && let Some((frame, next)) = body.split_at_checked(u16::from_be_bytes(*len).into())
        {
            count += usize::from(dummy.inject(frame.to_vec()).is_ok());
            rest = next;
        }
        *unread = rest.to_vec();
        if read.map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |len| len < READ_LEN) {
            (*receiver, *self.sender.lock()) = (None, None);
        }
        count
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let stream = match &self.listener {
            Some(listener) => listener.accept()?.0,
            None => UnixStream::connect(&self.path)?,
        };
        stream.set_nonblocking(true)?;
        *self.sender.lock() = Some(stream.try_clone()?);
        Ok(stream)
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        if self.listener.is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
