//! Keeps what is typed from whoever reads the log. No key is ever stored, so it stays sealed.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::hkdf::{HKDF_SHA256, Salt};
use xjob_schemas::Bytes;

/// One side's part in agreeing on a [`Seal`].
pub struct Handshake(EphemeralPrivateKey);

pub struct Seal(LessSafeKey);

impl Handshake {
    /// Also gives the key for the other side.
    pub fn begin() -> Option<(Self, Bytes)> {
        let own = EphemeralPrivateKey::generate(&X25519, &ring::rand::SystemRandom::new()).ok()?;
        let public = Bytes(own.compute_public_key().ok()?.as_ref().into());
        Some((Self(own), public))
    }

    pub fn finish(self, theirs: &Bytes) -> Option<Seal> {
        let derive = |secret: &[u8]| {
            let secret = Salt::new(HKDF_SHA256, &[]).extract(secret);
            let key = secret.expand(&[b"xjob terminal input"], &CHACHA20_POLY1305).ok()?;
            Some(Seal(LessSafeKey::new(key.into())))
        };
        agree_ephemeral(self.0, &UnparsedPublicKey::new(&X25519, &theirs.0), derive).ok()?
    }
}

fn nonce(seq: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&seq.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

impl Seal {
    /// No `seq` may be used twice.
    pub fn close(&self, seq: u64, mut bytes: Vec<u8>) -> Bytes {
        let sealed = self.0.seal_in_place_append_tag(nonce(seq), Aad::empty(), &mut bytes);
        sealed.expect("a message is far below the cipher's limit");
        Bytes(bytes)
    }

    pub(super) fn open(&self, seq: u64, Bytes(mut bytes): Bytes) -> Option<Vec<u8>> {
        let length = self.0.open_in_place(nonce(seq), Aad::empty(), &mut bytes).ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }
}
