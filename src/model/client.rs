//! The process's HTTP clients.
//!
//! The system's certificates are read at the first TLS handshake, so plain HTTP never pays for them.

use std::{
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use reqwest::{Client, ClientBuilder};
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use rustls_platform_verifier::Verifier;

use super::proxy;
use crate::types::{Error, Result};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
pub(super) const USER_AGENT: &str = concat!("petasos/", env!("CARGO_PKG_VERSION"));

/// The shared client, which follows redirects. Clones share its connections.
pub fn http_client() -> Result<Client> {
    static CLIENT: LazyLock<Result<Client>> =
        LazyLock::new(|| http_client_builder()?.build().map_err(unavailable));
    CLIENT.clone()
}

/// The shared client's settings, for a client with a redirect policy of its own.
pub fn http_client_builder() -> Result<ClientBuilder> {
    Ok(proxy::configure(Client::builder())
        .tls_backend_preconfigured(tls()?)
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT))
}

/// The innermost cause of `error`. Only that says what went wrong, and the others may quote a URL
/// with a key in it.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot set up an HTTP client: {cause}"))
}

pub(super) fn tls() -> Result<ClientConfig> {
    static TLS: LazyLock<Result<ClientConfig>> = LazyLock::new(|| new_tls().map_err(unavailable));
    TLS.clone()
}

fn new_tls() -> Result<ClientConfig, rustls::Error> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let roots = SystemRoots { crypto: Arc::clone(&crypto), verifier: OnceLock::new() };
    let mut config = ClientConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(roots))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// The platform's own verifier, built when it is first needed.
#[derive(Debug)]
struct SystemRoots {
    crypto: Arc<CryptoProvider>,
    verifier: OnceLock<Result<Verifier, rustls::Error>>,
}

impl SystemRoots {
    fn verifier(&self) -> Result<&Verifier, rustls::Error> {
        let verifier = self.verifier.get_or_init(|| Verifier::new(Arc::clone(&self.crypto)));
        verifier.as_ref().map_err(Clone::clone)
    }
}

impl ServerCertVerifier for SystemRoots {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verifier()?.verify_server_cert(end_entity, intermediates, server_name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier()?.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier()?.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto.signature_verification_algorithms.supported_schemes()
    }
}
