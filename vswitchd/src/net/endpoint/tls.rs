//! TLS in which each side proves itself to the other.
//!
//! As in OVS, a peer is whoever holds a valid certificate from the configured authority: no name
//! is compared. The files are read for each connection, so a renewed certificate needs no signal,
//! and no session is resumed, so each connection is verified in full.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::verify_server_cert_signed_by_trust_anchor;
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore,
    ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use vswitch_config::{RunDir, Ssl};

use crate::net::stream::Stream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FILE_LEN: u64 = 1 << 20;

/// The `SSL` row. Clones share it.
#[derive(Clone)]
pub struct Tls {
    dir: RunDir,
    files: watch::Sender<Option<Ssl>>,
}

impl Tls {
    /// Relative paths start at `dir`.
    pub fn new(dir: RunDir) -> Self {
        Self { dir, files: watch::Sender::new(None) }
    }

    pub fn configure(&self, files: &Option<Ssl>) {
        if *self.files.borrow() != *files {
            self.files.send_replace(files.clone());
        }
    }

    /// Completes once other files are configured than at this call.
    pub(super) fn changed(&self) -> impl Future<Output = ()> {
        let mut files = self.files.subscribe();
        async move { files.changed().await.expect("the sender outlives the future") }
    }

    /// Whether the files can be used as they are now.
    pub(super) fn check(&self) -> Result<()> {
        self.load().map(drop)
    }

    pub(super) async fn connect(&self, host: &str, stream: TcpStream) -> Result<Stream> {
        let (identity, authorities) = self.load()?;
        let algorithms = provider().signature_verification_algorithms;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyName { authorities, algorithms }))
            .with_client_cert_resolver(identity);
        let name = ServerName::try_from(host.to_owned())?;
        Ok(Box::new(handshake(TlsConnector::from(Arc::new(config)).connect(name, stream)).await?))
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> Result<Stream> {
        let (identity, authorities) = self.load()?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(authorities), provider())
                .build()?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity);
        config.send_tls13_tickets = 0;
        Ok(Box::new(handshake(TlsAcceptor::from(Arc::new(config)).accept(stream)).await?))
    }

    fn load(&self) -> Result<(Arc<SingleCertAndKey>, RootCertStore)> {
        let files = self.files.borrow();
        let files = files.as_ref().context("TLS has no key and certificates; see set-ssl")?;
        let key = self.read("private_key", &files.private_key, |pem| {
            PrivateKeyDer::from_pem_slice(pem).context("expected an unencrypted key in PEM format")
        })?;
        let identity = self.read("certificate", &files.certificate, |pem| {
            let pair = CertifiedKey::from_der(certificates(pem)?, key, &provider());
            pair.context("it does not work with private_key")
        })?;
        let authorities = self.read("ca_cert", &files.ca_cert, |pem| {
            let mut store = RootCertStore::empty();
            certificates(pem)?.into_iter().filter(is_in_date).try_for_each(|it| store.add(it))?;
            ensure!(!store.is_empty(), "the CA's certificate has expired or is not valid yet");
            Ok(store)
        })?;
        Ok((Arc::new(identity.into()), authorities))
    }

    fn read<T>(
        &self,
        column: &str,
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let path = self.dir.path().join(path);
        let parsed = || {
            // Reading a pipe or a device could take for ever.
            let metadata = fs::metadata(&path)?;
            ensure!(
                metadata.is_file() && metadata.len() <= MAX_FILE_LEN,
                "expected a regular file of at most {MAX_FILE_LEN} bytes"
            );
            let pem = fs::read(&path)?;
            parse(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem))
        };
        parsed().with_context(|| format!("cannot use {column} {path:?}"))
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!all.is_empty(), "expected a certificate in PEM format");
    Ok(all)
}

/// rustls ignores the dates of an authority, and OVS does not. A certificate's dates are the first
/// thing that verifying it objects to, so that is how to learn of them.
fn is_in_date(authority: &CertificateDer) -> bool {
    use CertificateError::{ExpiredContext, NotValidYetContext};

    let verdict = ParsedCertificate::try_from(authority).and_then(|parsed| {
        let nobody = RootCertStore::empty();
        verify_server_cert_signed_by_trust_anchor(&parsed, &nobody, &[], UnixTime::now(), &[])
    });
    !matches!(
        verdict,
        Err(Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. }))
    )
}

async fn handshake<T>(handshake: impl Future<Output = io::Result<T>>) -> Result<T> {
    let finished = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok();
    finished.context("the TLS handshake timed out")?.context("the TLS handshake failed")
}

/// Words an error of a connection, saying whose certificate was refused and why. The same fault
/// always gets the same words, so that it is logged once.
pub(super) fn explain(error: &anyhow::Error) -> String {
    use AlertDescription as Alert;
    use CertificateError as Fault;

    let cause = error.downcast_ref::<io::Error>().and_then(|it| it.get_ref()?.downcast_ref());
    let refusal = match cause {
        Some(Error::InvalidCertificate(fault)) => match fault {
            Fault::Expired | Fault::ExpiredContext { .. } => "has expired",
            Fault::NotValidYet | Fault::NotValidYetContext { .. } => "is not valid yet",
            Fault::UnknownIssuer | Fault::BadSignature => "is not signed by the CA in ca_cert",
            other => &format!("is invalid: {other}"),
        },
        Some(Error::NoCertificatesPresented) => "is missing",
        Some(Error::AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::DecryptError
            | Alert::UnknownCA
            | Alert::UnsupportedCertificate),
        )) => return format!("the peer refused our certificate ({alert:?})"),
        _ => return format!("{error:#}"),
    };
    format!("refused the peer, whose certificate {refusal}")
}

/// Verifies all that the usual verifier does, but for the server's name.
#[derive(Debug)]
struct AnyName {
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(certificate)?,
            &self.authorities,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
