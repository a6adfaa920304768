//! The framing of OVS's standalone file: records of `OVSDB JSON <length> <sha1>\n<json>\n`.

use serde_json::Value;
use sha1_smol::Sha1;

const MAGIC: &str = "OVSDB JSON ";
const MAX_HEADER_LEN: usize = 128;

pub(super) fn encode(record: &Value) -> Vec<u8> {
    let body = format!("{record}\n");
    format!("{MAGIC}{} {}\n{body}", body.len(), Sha1::from(&body).digest()).into_bytes()
}

/// Reads the record at the start of `bytes`. Returns it with its length in the file.
pub(super) fn decode(bytes: &[u8]) -> Result<(Value, usize), String> {
    let header = Header::parse(bytes).ok_or("the record has no valid header")?;
    let body = bytes[header.len..].get(..header.body_len).ok_or("the record is cut short")?;
    if Sha1::from(body).digest() != header.digest {
        return Err("the record does not match its checksum".to_owned());
    }
    let record = serde_json::from_slice(body).map_err(|error| format!("invalid JSON: {error}"))?;
    Ok((record, header.len + body.len()))
}

/// Whether the unreadable record at the start of `bytes` is the last. Only that one can have been
/// torn by a crash, since each is synced before the next is written.
pub(super) fn is_last(bytes: &[u8]) -> bool {
    !(1..bytes.len()).any(|start| Header::parse(&bytes[start..]).is_some())
}

struct Header {
    len: usize,
    body_len: usize,
    digest: sha1_smol::Digest,
}

impl Header {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(MAGIC.as_bytes())?;
        let end = rest.iter().take(MAX_HEADER_LEN).position(|&byte| byte == b'\n')?;
        let line = str::from_utf8(&rest[..end]).ok().filter(|line| line.is_ascii())?;
        let (body_len, digest) = line.split_once(' ')?;
        let len = MAGIC.len() + end + 1;
        Some(Self { len, body_len: body_len.parse().ok()?, digest: digest.parse().ok()? })
    }
}
