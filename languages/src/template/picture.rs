//! The pictures that a template carries. None is of a type that can hold a script.

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const PICTURE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Picture {
    pub(crate) caption: Option<String>,
    /// A `data:` URL of a PNG, JPEG, GIF or WebP image.
    pub url: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Embedded {
    caption: Option<String>,
    base64: String,
}

impl Embedded {
    pub(super) fn decode(mut self) -> Result<Picture, &'static str> {
        self.base64.retain(|c| !c.is_ascii_whitespace());
        let bytes = BASE64_STANDARD
            .decode(&self.base64)
            .map_err(|_| "the picture is not in base64, as `base64 FILE` prints it")?;
        let kind = match bytes[..] {
            _ if bytes.len() > PICTURE_BYTES => return Err("a picture can have at most 256 KiB"),
            [0x89, b'P', b'N', b'G', ..] => "png",
            [0xff, 0xd8, 0xff, ..] => "jpeg",
            [b'G', b'I', b'F', b'8', ..] => "gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "webp",
            _ => return Err("a picture must be a PNG, JPEG, GIF or WebP image"),
        };
        let url = format!("data:image/{kind};base64,{}", self.base64);
        Ok(Picture { caption: self.caption, url })
    }
}
