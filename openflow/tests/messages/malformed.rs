//! Bad requests get the right error, and none makes the decoder panic.

use vswitch_openflow::ErrorCode::*;
use vswitch_openflow::Version::{V10, V13, V14, V15};
use vswitch_openflow::message::{Codec, frame};

use crate::samples::{bytes, message};

/// The first `len` bytes of a message, claiming to be all of it.
pub fn cut(message: &[u8], len: usize) -> Vec<u8> {
    let mut short = message[..len].to_vec();
    if let Some(field) = short.get_mut(2..4) {
        field.copy_from_slice(&(len as u16).to_be_bytes());
    }
    short
}

/// Cuts a valid request at every offset, and overwrites each of its bytes.
pub fn assert_survives_damage(codec: &Codec, message: &[u8]) {
    let whole = codec.decode_request(message).unwrap();
    for at in 0..message.len().min(300) {
        assert_eq!(frame(&message[..at]), Ok(None));
        assert!(codec.decode_request(&message[..at]).is_err());
        let _ = codec.decode_request(&cut(message, at));
        for byte in [0, 1, 0x80, 0xff] {
            let mut damaged = message.to_vec();
            damaged[at] = byte;
            if damaged == message {
                assert_eq!(codec.decode_request(&damaged).as_ref(), Ok(&whole));
            } else {
                let _ = codec.decode_request(&damaged);
            }
        }
    }
}

#[test]
fn a_length_below_the_header_ends_the_stream() {
    assert_eq!(frame(&bytes("04020007 00000001")).unwrap_err().code, OFPBRC_BAD_LEN);
    assert_eq!(frame(&bytes("04020008 00000001 04")), Ok(Some(&bytes("04020008 00000001")[..])));
}

#[test]
fn each_fault_has_its_error() {
    let flow = |table_and_command, buffer, flags| {
        format!(
            "{:032} {table_and_command} 0000 0000 8000 {buffer} ffffffff ffffffff {flags} 0000 00010004 00000000",
            0
        )
    };
    let old_flow = |timeout, flags| {
        format!("003fffff {:072} {:016} 0000 {timeout} 0000 8000 ffffffff ffff {flags}", 0, 0)
    };
    let bucket = |weight, watch| format!("0010 {weight} {watch} ffffffff 00000000");
    let table = |id_and_command| format!("000c0000 00000000 0040 {id_and_command} {:0120}", 0);
    #[rustfmt::skip]
    let cases = [
        (V13, 99, "".into(), OFPBRC_BAD_TYPE),
        (V13, 21, "".into(), OFPBRC_BAD_TYPE),
        (V13, 5, "00".into(), OFPBRC_BAD_LEN),
        (V13, 4, "12345678 00000001".into(), OFPBRC_BAD_VENDOR),
        (V13, 4, "00002320 00009999".into(), OFPBRC_BAD_SUBTYPE),
        (V13, 18, "0063 0000 00000000".into(), OFPBRC_BAD_STAT),
        (V13, 9, "0004 0000".into(), OFPSCFC_BAD_FLAGS),
        (V10, 4, "00002320 0000000c 00000001".into(), OFPBRC_EPERM),
        (V13, 4, "00002320 00000014 010000000000 0001".into(), NXBRC_MUST_BE_ZERO),
        (V13, 24, "00000004 00000000 0000000000000000".into(), OFPRRFC_BAD_ROLE),
        (V14, 28, "0001 0008 00000040".into(), OFPACFC_INVALID),
        (V14, 28, "000c 0008 00000000".into(), OFPACFC_UNSUPPORTED),
        (V14, 28, "0001 0000 00000000".into(), OFPBPC_BAD_LEN),
        (V13, 14, flow("00 05", "ffffffff", "0000"), OFPFMFC_BAD_COMMAND),
        (V13, 14, flow("ff 00", "ffffffff", "0000"), OFPFMFC_BAD_TABLE_ID),
        (V13, 14, flow("00 00", "ffffffff", "0020"), OFPFMFC_BAD_FLAGS),
        (V13, 14, flow("00 00", "00000001", "0000"), OFPBRC_BUFFER_UNKNOWN),
        (V10, 14, old_flow("0000", "0004"), OFPFMFC_TABLE_FULL),
        (V10, 14, old_flow("0001", "0004"), OFPFMFC_BAD_EMERG_TIMEOUT),
        (V13, 13, "ffffffff fffffffb 0000 000000000000".into(), OFPBRC_BAD_PORT),
        (V15, 13, "ffffffff 0000 0000 00010004 00000000".into(), OFPBRC_BAD_PORT),
        (V15, 13, "ffffffff 0000 0000 0001000a 80000a02 0806 000000000000".into(), OFPBRC_PIPELINE_FIELDS_ONLY),
        (V13, 15, "0000 0400 00000001".into(), OFPGMFC_BAD_TYPE),
        (V13, 15, "0009 0000 00000001".into(), OFPGMFC_BAD_COMMAND),
        (V13, 15, "0000 0200 00000001".into(), OFPGMFC_INVALID_GROUP),
        (V13, 15, "0000 0000 00000001 0008 0000 00000000".into(), OFPGMFC_BAD_BUCKET),
        (V13, 15, format!("0000 0000 00000001 {}", bucket("0001", "ffffffff")), OFPGMFC_INVALID_GROUP),
        (V13, 15, format!("0000 0000 00000001 {}", bucket("0000", "00000001")), OFPGMFC_WATCH_UNSUPPORTED),
        (V13, 15, format!("0000 0300 00000001 {}", bucket("0000", "00010000")), OFPGMFC_BAD_WATCH),
        (V15, 15, "0003 0000 00000001 0000 0000 ffffffff".into(), OFPGMFC_BAD_BUCKET),
        (V15, 15, "0000 0000 00000001 0010 0000 ffffffff 00080000 00000001 00080000 00000001".into(), OFPGMFC_BAD_BUCKET),
        (V13, 29, "0003 0001 00000001".into(), OFPMMFC_BAD_COMMAND),
        (V13, 29, "0000 0003 00000001".into(), OFPMMFC_BAD_FLAGS),
        (V13, 29, "0000 0000 00000001".into(), OFPMMFC_BAD_FLAGS),
        (V13, 29, "0000 0001 00000001".into(), OFPMMFC_OUT_OF_BANDS),
        (V13, 29, "0000 0001 00000001 0001 0010 00000000 00000000 00000000".into(), OFPMMFC_BAD_RATE),
        (V13, 29, "0000 0001 00000000".into(), OFPMMFC_INVALID_METER),
        (V13, 29, "0000 0001 00000001 0009 0010 00000001 00000000 00000000".into(), OFPMMFC_BAD_BAND),
        (V14, 33, "00000001 0001 0000".into(), OFPBFC_BAD_TYPE),
        (V14, 34, "00000001 0000 0000 0514".into(), OFPBFC_MSG_BAD_LEN),
        (V14, 34, "00000001 0000 0000 04140008 00000007".into(), OFPBFC_BAD_VERSION),
        (V14, 34, "00000001 0000 0000 05140008 00000008".into(), OFPBFC_MSG_BAD_XID),
        (V14, 34, "00000001 0000 0000 05220008 00000007".into(), OFPBFC_MSG_UNSUP),
        (V15, 18, table("ff 00"), OFPTFFC_BAD_TABLE),
        (V15, 18, table("00 04"), OFPTFFC_BAD_COMMAND),
        (V13, 4, "00002320 00000018 0000 000000000000 0102 80 03 0000 0000".into(), NXTTMFC_BAD_OPT_LEN),
        (V13, 4, "00002320 00000018 0000 000000000000 0102 80 04 0040 0000".into(), NXTTMFC_BAD_FIELD_IDX),
        (V13, 4, "00002320 0000001c".into(), OFPBRC_BAD_LEN),
    ];
    for (version, kind, body, code) in cases {
        let body: String = body;
        let decoded = Codec::new(version).decode_request(&message(version, kind, &body));
        assert_eq!(decoded.map_err(|error| error.code), Err(code), "type {kind}: {body}");
    }
    let other_version = Codec::new(V13).decode_request(&message(V14, 5, ""));
    assert_eq!(other_version.unwrap_err().code, OFPBRC_BAD_VERSION);
}
