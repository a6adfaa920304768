//! A connection of any transport, and the ways of using it that are right for TLS too.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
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

/// Writes some of `output`. If there is none, sends what TLS still holds, and never completes.
pub async fn send(writer: &mut (impl AsyncWrite + Unpin), output: &[u8]) -> io::Result<usize> {
    if output.is_empty() {
        writer.flush().await?;
        std::future::pending::<()>().await;
    }
    writer.write(output).await
}

/// Sends the last `output`, if the peer takes it soon.
pub async fn finish(mut writer: impl AsyncWrite + Unpin, output: &[u8]) {
    let deliver = async {
        writer.write_all(output).await?;
        writer.shutdown().await
    };
    let _ = timeout(CLOSE_TIMEOUT, deliver).await;
}
