//! Hashes, signatures and random words.

use std::sync::Arc;

use async_nats::rustls::crypto::CryptoProvider;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac};
use xjob_schemas::{JobId, UnitId};

const JOB_TOKEN: &str = "xjob_job_";

/// SHA-256, in hexadecimal.
pub fn hash(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes).as_ref())
}

/// In hexadecimal.
pub fn random<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the kernel gives random bytes");
    hex::encode(bytes)
}

#[expect(
    deprecated,
    reason = "it has no post-quantum key exchange, but is a fraction of the size of the other"
)]
pub fn tls_provider() -> Arc<CryptoProvider> {
    async_nats::rustls::crypto::ring::default_provider().into()
}

/// What a server and its agents share, and users do not have.
#[derive(Clone)]
pub struct SiteKey(hmac::Key);

impl SiteKey {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    /// For the run of a job that began with this unit. It ends in its secret part.
    pub fn job_token(&self, job: JobId, first_unit: UnitId) -> String {
        let name = format!("{JOB_TOKEN}{job}_{first_unit}_");
        let signature = hex::encode(hmac::sign(&self.0, name.as_bytes()).as_ref());
        name + &signature
    }

    pub fn run_of(&self, token: &str) -> Option<(JobId, UnitId)> {
        let mut parts = token.strip_prefix(JOB_TOKEN)?.split('_');
        let (job, first_unit) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        // As hashes, so that the time that this takes says nothing of the right one.
        (hash(token.as_bytes()) == hash(self.job_token(job, first_unit).as_bytes()))
            .then_some((job, first_unit))
    }

    /// The job that a user's idempotency key stands for. No other user can tell it in advance.
    pub fn keyed_job(&self, user: &str, key: &[u8]) -> JobId {
        let tag = hmac::sign(&self.0, &[format!("key {user} ").as_bytes(), key].concat());
        JobId::of_job(tag.as_ref()[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }
}
