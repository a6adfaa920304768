//! A connection of any transport, and the ways of using it that are right for TLS too.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::net::listener::CLOSE_TIMEOUT;

pub const READ_SIZE: usize = 64 << 10;

pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Returns 0 at the end. Many peers end TLS without notice, which harms no protocol whose
/// messages delimit themselves.
pub async fn receive(reader: &mut (impl AsyncRead + Unpin), input: &mut [u8]) -> io::Result<usize> {
    match reader.read(input).await {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
        read => read,
    }
}

/// The sending half of a connection. Once that has failed it discards what it is given, since a
/// peer's requests count even if it does not stay for the replies.
pub struct Sender(Option<WriteHalf<Stream>>);

pub fn split(stream: Stream) -> (ReadHalf<Stream>, Sender) {
    let (reader, writer) = tokio::io::split(stream);
    (reader, Sender(Some(writer)))
}

impl Sender {
    /// Takes some of `output`. If there is none, sends what TLS still holds, and never completes.
    pub async fn send(&mut self, output: &[u8]) -> usize {
        if let Some(writer) = &mut self.0 {
            let sent = match output {
                [] => writer.flush().await.map(|()| None),
                _ => writer.write(output).await.map(Some),
            };
            match sent {
                Ok(Some(len)) => return len,
                Ok(None) => {}
                Err(_) => self.0 = None,
            }
        }
        if output.is_empty() { std::future::pending().await } else { output.len() }
    }

    /// Sends all of `output` to a peer that has sent its last, if it takes it soon.
    pub async fn send_soon(&mut self, output: &[u8]) {
        if let Some(writer) = &mut self.0
            && !matches!(timeout(CLOSE_TIMEOUT, writer.write_all(output)).await, Ok(Ok(())))
        {
            self.0 = None;
        }
    }

    pub async fn finish(self) {
        if let Some(mut writer) = self.0 {
            let _ = timeout(CLOSE_TIMEOUT, writer.shutdown()).await;
        }
    }
}
