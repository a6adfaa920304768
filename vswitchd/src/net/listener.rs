//! Listening sockets, and a bounded number of clients on each.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tracing::warn;

use super::succession::{self, Offered};

const MAX_CLIENTS: usize = 512;

/// The room in `sockaddr_un`, less the terminator.
const MAX_PATH_LEN: usize = 107;

/// Running out of descriptors leaves the client waiting, so trying again at once would spin.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// How long a connection that is ending may take to deliver what is left.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub trait Listener: Send + Sync {
    type Stream: AsyncRead + AsyncWrite + Send;

    fn next_client(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

/// A listening TCP socket.
pub struct TcpPort {
    _offered: Offered,
    listener: TcpListener,
}

impl TcpPort {
    /// `purpose` tells it from others that ask for any port.
    pub async fn bind(purpose: &str, address: SocketAddr) -> io::Result<Self> {
        let name = format!("{address} for {purpose}");
        let listener = match succession::take_inherited(&name) {
            Some(socket) => TcpListener::from_std(socket.into())?,
            None => TcpListener::bind(address).await?,
        };
        Ok(Self { _offered: Offered::new(name, &listener), listener })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

impl Listener for TcpPort {
    type Stream = TcpStream;

    async fn next_client(&self) -> io::Result<TcpStream> {
        let (stream, _) = self.listener.accept().await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}

/// A listening Unix socket, whose file goes when it does.
pub struct SocketFile {
    _offered: Offered,
    listener: UnixListener,
    path: PathBuf,
}

impl SocketFile {
    /// Replaces a socket on which nobody listens, and nothing else.
    pub async fn bind(path: PathBuf) -> io::Result<Self> {
        let name = path.to_string_lossy().into_owned();
        let bound = async {
            if let Some(socket) = succession::take_inherited(&name) {
                return UnixListener::from_std(socket.into());
            }
            if path.as_os_str().len() > MAX_PATH_LEN {
                return Err(io::Error::other(format!(
                    "a socket's path may have at most {MAX_PATH_LEN} bytes; use a shorter name or \
                     run directory"
                )));
            }
            remove_if_stale(&path).await?;
            UnixListener::bind(&path)
        };
        match bound.await {
            Ok(listener) => Ok(Self { _offered: Offered::new(name, &listener), listener, path }),
            Err(error) => Err(io::Error::other(format!("cannot listen on {path:?}: {error}"))),
        }
    }
}

impl Listener for SocketFile {
    type Stream = UnixStream;

    async fn next_client(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub async fn remove_if_stale(path: &Path) -> io::Result<()> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).await.is_err_and(refused) {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// Gives each client a task. Dropping the future disconnects them all.
pub async fn serve<L: Listener, F: Future<Output = ()> + Send + 'static>(
    name: &str,
    listener: L,
    serve_client: impl Fn(L::Stream) -> F,
) -> Infallible {
    let mut clients = JoinSet::new();
    let mut troubled = false;
    loop {
        let accepted = succession::while_accepting(|| listener.next_client()).await;
        while clients.try_join_next().is_some() {}
        let trouble = match accepted {
            Ok(stream) if clients.len() < MAX_CLIENTS => {
                clients.spawn(serve_client(stream));
                None
            }
            Ok(_) => Some(format!("refusing clients beyond the limit of {MAX_CLIENTS}")),
            Err(error) => {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                Some(format!("cannot accept a client: {error}"))
            }
        };
        if let Some(trouble) = trouble.as_ref().filter(|_| !troubled) {
            warn!("{name}: {trouble}");
        }
        troubled = trouble.is_some();
    }
}

/// Takes clients only for `time`, and then serves those to their end.
pub async fn serve_for<L: Listener, F: Future<Output = ()> + Send + 'static>(
    time: Duration,
    listener: L,
    serve_client: impl Fn(L::Stream) -> F,
) {
    let (mut clients, end) = (JoinSet::new(), tokio::time::Instant::now() + time);
    let next =
        || tokio::time::timeout_at(end, succession::while_accepting(|| listener.next_client()));
    while clients.len() < MAX_CLIENTS
        && let Ok(Ok(stream)) = next().await
    {
        clients.spawn(serve_client(stream));
    }
    drop(listener);
    clients.join_all().await;
}

/// Waits for `duration`, or for ever.
pub async fn sleep_for(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_stale_socket_is_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let (socket, file) = (dir.path().join("socket"), dir.path().join("file"));
        drop(UnixListener::bind(&socket).unwrap());
        let live = SocketFile::bind(socket.clone()).await.unwrap();
        assert!(SocketFile::bind(socket.clone()).await.is_err());
        drop(live);
        assert!(!socket.exists());

        fs::write(&file, "precious").unwrap();
        assert!(SocketFile::bind(file.clone()).await.is_err());
        assert_eq!(fs::read_to_string(file).unwrap(), "precious");
    }

    #[tokio::test]
    async fn a_long_path_is_explained() {
        let dir = tempfile::tempdir().unwrap();
        let error = SocketFile::bind(dir.path().join("x".repeat(108))).await.err().unwrap();
        assert!(error.to_string().contains("at most 107 bytes"), "{error}");
    }
}
