//! The site's own certificate authority, which signs the server's certificate and those of users.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use xjob_store::{replace_file, secret};

const AUTHORITY_DAYS: i64 = 30 * 365;
/// Some browsers refuse a longer life.
const DAYS: i64 = 820;

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

/// From yesterday, for clocks that are behind.
fn params(name: &str, days: i64) -> CertificateParams {
    let day = |ahead: i64| {
        let date = TimeZone::UTC.to_datetime(Timestamp::now()).date().saturating_add(ahead.days());
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (day(-1), day(days));
    params
}

fn own_params(key: &KeyPair) -> CertificateParams {
    let mut params =
        params(&format!("xjob {}", &secret::hash(key.public_key_raw())[..8]), AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

impl Authority {
    /// It is made if the folder has none.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let (key_file, certificate_file) = (folder.join("ca-key.pem"), folder.join("ca.pem"));
        if !certificate_file.exists() {
            let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
            replace_file(&key_file, key.serialize_pem().as_bytes())?;
            replace_file(&certificate_file, own_params(&key).self_signed(&key)?.pem().as_bytes())?;
        }
        let read = || {
            let key = KeyPair::from_pem(&std::fs::read_to_string(&key_file)?)?;
            let certificate = CertificateDer::from_pem_file(&certificate_file)?;
            anyhow::Ok(Self { issuer: Issuer::new(own_params(&key), key), certificate })
        };
        read().with_context(|| format!("cannot read {} or its key", certificate_file.display()))
    }

    /// What a URL ends in, so that whoever has the URL can trust the server.
    pub(crate) fn fragment(&self) -> String {
        format!("#ca={}", BASE64_URL_SAFE_NO_PAD.encode(&self.certificate))
    }

    /// With the text of a PEM file that has it and its key.
    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<(Certificate, String)> {
        (params.extended_key_usages, params.use_authority_key_identifier_extension) =
            (vec![purpose], true);
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let pem = certificate.pem() + &key.serialize_pem();
        Ok((certificate, pem))
    }

    /// Returns a PEM file's text.
    pub(crate) fn for_server(&self, hosts: &[String]) -> Result<String> {
        let mut params = params("xjob server", DAYS);
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        Ok(self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)?.1)
    }

    /// Returns a PEM file's text, and the hash that the certificate is known by.
    pub(crate) fn for_user(&self, name: &str) -> Result<(String, String)> {
        let (certificate, pem) =
            self.issue(params(name, DAYS), ExtendedKeyUsagePurpose::ClientAuth)?;
        Ok((pem, secret::hash(certificate.der())))
    }

    /// A client may show a certificate of this authority's, or none.
    pub(crate) fn tls(&self, chain: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
        let unreadable = |path: &Path| format!("cannot read {} as PEM", path.display());
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect)
            .with_context(|| unreadable(chain))?;
        let key = PrivateKeyDer::from_pem_file(key).with_context(|| unreadable(key))?;
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone())?;
        let clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), secret::tls_provider())
                .allow_unauthenticated()
                .build()?;
        let config = ServerConfig::builder_with_provider(secret::tls_provider())
            .with_safe_default_protocol_versions()?;
        let config = config.with_client_cert_verifier(clients).with_single_cert(certificates, key);
        Ok(config.with_context(|| format!("cannot use {}", chain.display()))?.into())
    }
}
