//! Serving Prometheus metrics.
//!
//! Anyone who can reach the address may ask. So each
//! client has one small request and little time, and scrapes that come close together share a page.

mod page;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, info};
use vswitch_ofproto::Switch;
use vswitch_report::Remark;

use crate::net::listener::{self, TcpPort};
use crate::threads::blocking;

/// The warnings about the configuration in effect.
pub type Warnings = Arc<parking_lot::Mutex<Vec<Remark>>>;

const PATH: &str = "/metrics";
const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_REQUEST_LEN: usize = 8 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two pages.
const PAUSE: Duration = Duration::from_millis(250);

pub async fn listen(address: SocketAddr) -> Result<TcpPort> {
    let listener = TcpPort::bind("metrics", address).await;
    let listener = listener.with_context(|| format!("cannot serve metrics at {address}"))?;
    info!("serving metrics at http://{}{PATH}", listener.address()?);
    Ok(listener)
}

pub async fn serve(listener: TcpPort, switch: Arc<Switch>, warnings: Warnings) -> Infallible {
    let exporter = Arc::new(Exporter { switch, warnings, latest: Mutex::default() });
    listener::serve("metrics", listener, |stream| Arc::clone(&exporter).serve_client(stream)).await
}

struct Exporter {
    switch: Arc<Switch>,
    warnings: Warnings,
    /// The last page, and when it was begun.
    latest: Mutex<Option<(Instant, Bytes)>>,
}

impl Exporter {
    async fn serve_client(self: Arc<Self>, stream: TcpStream) {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_buf_size(MAX_REQUEST_LEN)
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service_fn(|request| self.respond(request)));
        if let Ok(Err(error)) = timeout(CONNECTION_TIMEOUT, connection).await {
            debug!("metrics client: {error}");
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> hyper::http::Result<Response<Full<Bytes>>> {
        let response = Response::builder();
        match (request.uri().path(), request.method()) {
            (PATH, &Method::GET | &Method::HEAD) => {
                response.header(CONTENT_TYPE, FORMAT).body(self.page().await.into())
            }
            (PATH, _) => {
                let response = response.status(StatusCode::METHOD_NOT_ALLOWED);
                response.header(ALLOW, "GET, HEAD").body(Full::default())
            }
            _ => response.status(StatusCode::NOT_FOUND).body(format!("Try {PATH}\n").into()),
        }
    }

    /// A page that is no older than the call.
    async fn page(&self) -> Bytes {
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        match &*latest {
            Some((made, page)) if *made > asked => return page.clone(),
            Some((made, _)) => sleep_until(*made + PAUSE).await,
            None => {}
        }
        let made = Instant::now();
        let warnings = self.warnings.lock().clone();
        let page = Bytes::from(blocking(|| page::render(&self.switch, &warnings)));
        latest.insert((made, page)).1.clone()
    }
}
