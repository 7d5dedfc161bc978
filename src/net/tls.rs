//! Which servers' certificates are trusted.

use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::transfer::unavailable;
use crate::base::Result;

/// The DER of the object identifier of a common name.
const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];

/// It also accepts a certificate that is itself in the trust store, as `openssl req -x509` makes one: marked as an
/// authority, and perhaps with only a common name.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

/// Makes ring the provider of every client.
pub fn install_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring needs only a C compiler; it lacks post-quantum key exchange")]
    drop(rustls::crypto::ring::default_provider().install_default());
    CryptoProvider::get_default().expect("one is installed").clone()
}

/// Loads the system's store, or what `SSL_CERT_FILE` and `SSL_CERT_DIR` name, on first use.
pub(super) fn verifier() -> Result<Arc<dyn ServerCertVerifier>> {
    static LOADED: OnceLock<Option<Arc<Verifier>>> = OnceLock::new();
    let load = || {
        let (trusted, mut roots) = (rustls_native_certs::load_native_certs().certs, RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), install_provider()).build();
        Some(Arc::new(Verifier { usual: usual.ok()?, trusted }))
    };
    match LOADED.get_or_init(load) {
        Some(verifier) => Ok(verifier.clone()),
        None => Err(unavailable("cannot set up HTTPS: no certificate of an authority was found")
            .hint("install `ca-certificates`, or check SSL_CERT_FILE")),
    }
}

pub(super) fn for_https() -> Result<ClientConfig> {
    let verifier = verifier()?;
    let versions =
        ClientConfig::builder_with_provider(install_provider()).with_safe_default_protocol_versions();
    let mut config = versions
        .expect("ring has them")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

/// webpki finds these faults only in a certificate whose dates are right.
fn is_of_self_signing(error: &rustls::Error) -> bool {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => {
            matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => true,
        _ => false,
    }
}

/// The common name counts only where there is no other.
fn is_for(certificate: &CertificateDer<'_>, server: &ServerName<'_>) -> bool {
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return false };
    let (subject, name) = (parsed.subject(), server.to_str());
    let is_named = |at: usize| match &subject[at + COMMON_NAME.len()..] {
        [_, length, rest @ ..] => {
            rest.get(..usize::from(*length)).is_some_and(|found| found.eq_ignore_ascii_case(name.as_bytes()))
        }
        _ => false,
    };
    match parsed.verify_is_valid_for_subject_name(server) {
        Err(webpki::Error::CertNotValidForName(names)) if names.presented.is_empty() => {
            memchr::memmem::find_iter(subject, &COMMON_NAME).any(is_named)
        }
        outcome => outcome.is_ok(),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        server: &ServerName<'_>,
        status: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.usual.verify_server_cert(own, chain, server, status, now) {
            Err(error) if is_of_self_signing(&error) && self.trusted.iter().any(|known| known == own) => {
                is_for(own, server)
                    .then(ServerCertVerified::assertion)
                    .ok_or(CertificateError::NotValidForName.into())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::pem::PemObject;

    use super::*;

    #[test]
    fn a_self_signed_certificate_must_be_trusted_current_and_for_that_name() {
        let make = |more: &str| {
            let request =
                format!("req -x509 -newkey ed25519 -nodes -keyout /dev/null -days 2 -subj /CN=a.test {more}");
            let made =
                std::process::Command::new("openssl").args(request.split_whitespace()).output().unwrap();
            CertificateDer::from_pem_slice(&made.stdout).unwrap()
        };
        let (bare, named, stranger) = (make(""), make("-addext subjectAltName=DNS:b.test"), make(""));
        let (trusted, mut roots) = (vec![bare.clone(), named.clone()], RootCertStore::empty());
        roots.add_parsable_certificates(trusted.clone());
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), install_provider()).build().unwrap();
        let verifier = Verifier { usual, trusted };
        let accepts = |certificate, name: &str, days: u64| {
            let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs(
                UnixTime::now().as_secs() + days * 86_400,
            ));
            verifier.verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], now).is_ok()
        };
        assert!(accepts(&bare, "a.test", 1) && accepts(&named, "b.test", 1));
        assert!(!accepts(&bare, "b.test", 1) && !accepts(&named, "a.test", 1));
        assert!(!accepts(&bare, "a.test", 3) && !accepts(&stranger, "a.test", 1));
    }
}
