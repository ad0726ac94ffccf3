//! Keeps a job's token out of the log, where those who may only read the job would find it: in
//! output, in command lines, in texts that it pushes.

use memchr::memmem::Finder;

/// The token's secret is looked for in pieces, since output is cut into messages anywhere.
const PIECE_BYTES: usize = 16;

#[derive(Default)]
pub struct Mask(Vec<Finder<'static>>);

impl Mask {
    pub fn of(token: &str) -> Self {
        let secret = token.rsplit('_').next().unwrap_or_default().as_bytes();
        Self(
            secret.chunks_exact(PIECE_BYTES).map(|piece| Finder::new(piece).into_owned()).collect(),
        )
    }

    /// The length stays, so an encoded message stays whole.
    pub fn apply(&self, bytes: &mut [u8]) {
        for piece in &self.0 {
            let mut from = 0;
            while let Some(found) = piece.find(&bytes[from..]) {
                from += found + PIECE_BYTES;
                bytes[from - PIECE_BYTES..from].fill(b'*');
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_a_token_is_cut_three_quarters_of_its_secret_are_hidden() {
        let token = crate::secret::SiteKey::new("key").job_token(xjob_schemas::JobId::of_job(1), 0);
        for cut in 0..token.len() {
            let mut bytes = token.clone().into_bytes();
            let (first, second) = bytes.split_at_mut(cut);
            [first, second].into_iter().for_each(|part| Mask::of(&token).apply(part));
            assert!(bytes.iter().filter(|&&byte| byte == b'*').count() >= 48, "{cut}");
        }
    }
}
