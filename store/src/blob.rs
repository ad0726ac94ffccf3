//! What must stay out of the streams, kept beside them under the hash of its bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xjob_schemas::BlobId;

use crate::secret::hash;
use crate::{Error, Log, MAX_PAYLOAD, Result};

pub(crate) fn is_id(id: &str) -> bool {
    id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !id.is_empty()
}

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
        rmp_serde::from_slice(&self.whole_blob(id)?).map_err(|_| Error::Blob(id.into()))
    }

    pub(crate) fn whole_blob(&self, id: &str) -> Result<Vec<u8>> {
        let bytes = if is_id(id) { self.get_blob(id)? } else { None };
        bytes.filter(|bytes| hash(bytes) == id).ok_or_else(|| Error::Blob(id.into()))
    }
}
