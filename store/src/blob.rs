//! What must stay out of the streams, kept beside them under the hash of its bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xjob_schemas::BlobId;

use crate::secret::hash;
use crate::{Error, Log, MAX_PAYLOAD, Result};

impl dyn Log + '_ {
    pub fn put(&self, value: &impl Serialize) -> Result<BlobId> {
        let bytes = rmp_serde::to_vec_named(value).expect("what xjob stores can be encoded");
        if bytes.len() > MAX_PAYLOAD {
            return Err(Error::TooLarge(bytes.len()));
        }
        let id = hash(&bytes);
        self.put_blob(&id, &bytes).map(|()| id)
    }

    pub fn get<T: DeserializeOwned>(&self, id: &str) -> Result<T> {
        let is_id = id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !id.is_empty();
        let bytes = if is_id { self.get_blob(id)? } else { None };
        bytes
            .filter(|bytes| hash(bytes) == id)
            .and_then(|bytes| rmp_serde::from_slice(&bytes).ok())
            .ok_or_else(|| Error::Blob(id.into()))
    }
}
