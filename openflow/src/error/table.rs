//! Every error, with its numbers from each version in which they changed.

use super::WireCode;
use crate::{
    Version,
    ids::{NICIRA, ONF},
};

const fn of(kind: u16, code: u16) -> Option<WireCode> {
    Some(WireCode { experimenter: 0, kind, code })
}

const fn nx10(kind: u16, code: u16) -> Option<WireCode> {
    Some(WireCode { experimenter: NICIRA, kind, code })
}

const fn nx(kind: u16) -> Option<WireCode> {
    nx10(kind, 0)
}

const fn onf(kind: u16) -> Option<WireCode> {
    Some(WireCode { experimenter: ONF, kind, code: 0 })
}

const fn gone() -> Option<WireCode> {
    None
}

macro_rules! errors {
    ($($name:ident: $($since:ident $numbers:expr),+;)+) => {
        /// An OpenFlow or Nicira error, under the name that `ovs-ofctl` prints.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ErrorCode {
            $($name,)+
        }

        impl ErrorCode {
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            pub(super) fn history(self) -> &'static [(Version, Option<WireCode>)] {
                match self {
                    $(Self::$name => const { &[$((Version::$since, $numbers)),+] },)+
                }
            }
        }
    };
}

errors! {
    OFPHFC_INCOMPATIBLE: V10 of(0, 0);
    OFPHFC_EPERM: V10 of(0, 1);

    OFPBRC_BAD_VERSION: V10 of(1, 0);
    OFPBRC_BAD_TYPE: V10 of(1, 1);
    OFPBRC_BAD_STAT: V10 of(1, 2);
    OFPBRC_BAD_VENDOR: V10 of(1, 3);
    OFPBRC_BAD_SUBTYPE: V10 of(1, 4);
    OFPBRC_EPERM: V10 of(1, 5);
    OFPBRC_BAD_LEN: V10 of(1, 6);
    OFPBRC_BUFFER_EMPTY: V10 of(1, 7);
    OFPBRC_BUFFER_UNKNOWN: V10 of(1, 8);
    OFPBRC_BAD_TABLE_ID: V10 nx10(1, 512), V11 of(1, 9);
    OFPBRC_IS_SECONDARY: V10 of(1, 5), V12 of(1, 10);
    OFPBRC_BAD_PORT: V10 nx10(1, 514), V12 of(1, 11);
    OFPBRC_BAD_PACKET: V12 of(1, 12);
    OFPBRC_MULTIPART_BUFFER_OVERFLOW: V13 of(1, 13);
    OFPBRC_MULTIPART_REQUEST_TIMEOUT: V13 onf(2640), V14 of(1, 14);
    OFPBRC_MULTIPART_REPLY_TIMEOUT: V13 onf(2641), V14 of(1, 15);
    OFPBRC_MULTIPART_BAD_SCHED: V15 of(1, 16);
    OFPBRC_PIPELINE_FIELDS_ONLY: V15 of(1, 17);
    OFPBRC_UNKNOWN: V15 of(1, 18);
    NXBRC_NXM_INVALID: V10 nx10(1, 256), V12 nx(2);
    NXBRC_NXM_BAD_TYPE: V10 nx10(1, 257), V12 nx(3);
    NXBRC_MUST_BE_ZERO: V10 nx10(1, 515), V12 nx(4);
    NXBRC_BAD_REASON: V10 nx10(1, 516), V12 nx(5);
    NXBRC_FM_BAD_EVENT: V10 nx10(1, 520), V12 nx(9);
    NXBRC_UNENCODABLE_ERROR: V10 nx10(1, 521), V12 nx(10);

    OFPBAC_BAD_TYPE: V10 of(2, 0);
    OFPBAC_BAD_LEN: V10 of(2, 1);
    OFPBAC_BAD_VENDOR: V10 of(2, 2);
    OFPBAC_BAD_VENDOR_TYPE: V10 of(2, 3);
    OFPBAC_BAD_OUT_PORT: V10 of(2, 4);
    OFPBAC_BAD_ARGUMENT: V10 of(2, 5);
    OFPBAC_EPERM: V10 of(2, 6);
    OFPBAC_TOO_MANY: V10 of(2, 7);
    OFPBAC_BAD_QUEUE: V10 of(2, 8);
    OFPBAC_BAD_OUT_GROUP: V10 nx10(2, 9), V11 of(2, 9);
    OFPBAC_MATCH_INCONSISTENT: V10 nx10(1, 522), V11 of(2, 10);
    OFPBAC_UNSUPPORTED_ORDER: V11 of(2, 11);
    OFPBAC_BAD_TAG: V11 of(2, 12);
    OFPBAC_BAD_SET_TYPE: V10 nx10(1, 523), V12 of(2, 13);
    OFPBAC_BAD_SET_LEN: V10 nx10(1, 524), V12 of(2, 14);
    OFPBAC_BAD_SET_ARGUMENT: V10 nx10(1, 525), V12 of(2, 15);
    OFPBAC_BAD_SET_MASK: V13 onf(4250), V15 of(2, 16);
    OFPBAC_BAD_METER: V15 of(2, 17);
    NXBAC_MUST_BE_ZERO: V10 nx10(2, 256), V12 nx(11);
    NXBAC_BAD_CONJUNCTION: V10 nx10(2, 526), V12 nx(15);
    NXBAC_BAD_HEADER_TYPE: V13 nx(39);
    NXBAC_UNKNOWN_ED_PROP: V13 nx(40);
    NXBAC_BAD_ED_PROP: V13 nx(41);
    NXBAC_CT_DATAPATH_SUPPORT: V10 nx10(1, 265), V12 nx(42);

    OFPBIC_UNKNOWN_INST: V11 of(3, 0);
    OFPBIC_UNSUP_INST: V10 nx10(2, 257), V11 of(3, 1);
    OFPBIC_BAD_TABLE_ID: V11 of(3, 2);
    OFPBIC_UNSUP_METADATA: V11 of(3, 3);
    OFPBIC_UNSUP_METADATA_MASK: V11 of(3, 4);
    OFPBIC_BAD_EXPERIMENTER: V11 of(3, 5);
    OFPBIC_BAD_EXP_TYPE: V11 of(3, 5), V12 of(3, 6);
    OFPBIC_BAD_LEN: V12 of(3, 7);
    OFPBIC_EPERM: V12 of(3, 8);
    OFPBIC_DUP_INST: V11 nx10(3, 256), V12 onf(2600), V14 of(3, 9);

    OFPBMC_BAD_TYPE: V11 of(4, 0);
    OFPBMC_BAD_LEN: V11 of(4, 1);
    OFPBMC_BAD_TAG: V11 of(4, 2);
    OFPBMC_BAD_DL_ADDR_MASK: V11 of(4, 3);
    OFPBMC_BAD_NW_ADDR_MASK: V11 of(4, 4);
    OFPBMC_BAD_WILDCARDS: V10 nx10(1, 262), V11 of(4, 5);
    OFPBMC_BAD_FIELD: V10 nx10(0, 263), V11 of(4, 6);
    OFPBMC_BAD_VALUE: V10 nx10(1, 258), V11 of(4, 7);
    OFPBMC_BAD_MASK: V10 nx10(1, 259), V12 of(4, 8);
    OFPBMC_BAD_PREREQ: V10 nx10(1, 260), V12 of(4, 9);
    OFPBMC_DUP_FIELD: V10 nx10(1, 261), V12 of(4, 10);
    OFPBMC_EPERM: V12 of(4, 11);
    NXBMC_CT_DATAPATH_SUPPORT: V10 nx10(1, 264), V12 nx(43);

    OFPFMFC_UNKNOWN: V11 of(5, 0);
    OFPFMFC_TABLE_FULL: V10 of(3, 0), V11 of(5, 1);
    OFPFMFC_BAD_TABLE_ID: V11 of(5, 2);
    OFPFMFC_OVERLAP: V10 of(3, 1), V11 of(5, 3);
    OFPFMFC_EPERM: V10 of(3, 2), V11 of(5, 4);
    OFPFMFC_BAD_TIMEOUT: V11 of(5, 5);
    OFPFMFC_BAD_EMERG_TIMEOUT: V10 of(3, 3), V11 gone();
    OFPFMFC_BAD_COMMAND: V10 of(3, 4), V11 of(5, 6);
    OFPFMFC_BAD_FLAGS: V10 nx10(3, 258), V11 nx10(5, 258), V12 of(5, 7);
    OFPFMFC_CANT_SYNC: V14 of(5, 8);
    OFPFMFC_BAD_PRIORITY: V13 onf(2360), V14 of(5, 9);
    OFPFMFC_IS_SYNC: V14 of(5, 10);
    OFPFMFC_UNSUPPORTED: V10 of(3, 5), V11 gone();
    NXFMFC_HARDWARE: V10 nx10(5, 256), V12 nx(12);
    NXFMFC_BAD_TABLE_ID: V10 nx10(5, 257), V12 nx(13);
    NXFMFC_INVALID_TLV_FIELD: V10 nx10(1, 536), V12 nx(37);

    OFPGMFC_GROUP_EXISTS: V10 nx10(6, 0), V11 of(6, 0);
    OFPGMFC_INVALID_GROUP: V10 nx10(6, 1), V11 of(6, 1);
    OFPGMFC_WEIGHT_UNSUPPORTED: V10 nx10(6, 2), V11 of(6, 2);
    OFPGMFC_OUT_OF_GROUPS: V10 nx10(6, 3), V11 of(6, 3);
    OFPGMFC_OUT_OF_BUCKETS: V10 nx10(6, 4), V11 of(6, 4);
    OFPGMFC_CHAINING_UNSUPPORTED: V10 nx10(6, 5), V11 of(6, 5);
    OFPGMFC_WATCH_UNSUPPORTED: V10 nx10(6, 6), V11 of(6, 6);
    OFPGMFC_LOOP: V10 nx10(6, 7), V11 of(6, 7);
    OFPGMFC_UNKNOWN_GROUP: V10 nx10(6, 8), V11 of(6, 8);
    OFPGMFC_CHAINED_GROUP: V10 nx10(6, 9), V11 gone(), V12 of(6, 9);
    OFPGMFC_BAD_TYPE: V10 nx10(6, 10), V11 gone(), V12 of(6, 10);
    OFPGMFC_BAD_COMMAND: V10 nx10(6, 11), V11 gone(), V12 of(6, 11);
    OFPGMFC_BAD_BUCKET: V10 nx10(6, 12), V11 gone(), V12 of(6, 12);
    OFPGMFC_BAD_WATCH: V10 nx10(6, 13), V11 gone(), V12 of(6, 13);
    OFPGMFC_EPERM: V10 nx10(6, 14), V11 gone(), V12 of(6, 14);
    OFPGMFC_UNKNOWN_BUCKET: V10 nx10(6, 15), V11 gone(), V15 of(6, 15);
    OFPGMFC_BUCKET_EXISTS: V10 nx10(6, 16), V11 gone(), V15 of(6, 16);

    OFPPMFC_BAD_PORT: V10 of(4, 0), V11 of(7, 0);
    OFPPMFC_BAD_HW_ADDR: V10 of(4, 1), V11 of(7, 1);
    OFPPMFC_BAD_CONFIG: V11 of(7, 2);
    OFPPMFC_BAD_ADVERTISE: V11 of(7, 3);
    OFPPMFC_EPERM: V12 of(7, 4);

    OFPTMFC_BAD_TABLE: V11 of(8, 0);
    OFPTMFC_BAD_CONFIG: V11 of(8, 1);
    OFPTMFC_EPERM: V12 of(8, 2);

    OFPQOFC_BAD_PORT: V10 of(5, 0), V11 of(9, 0);
    OFPQOFC_BAD_QUEUE: V10 of(5, 1), V11 of(9, 1);
    OFPQOFC_EPERM: V10 of(5, 2), V11 of(9, 2);
    NXQOFC_QUEUE_ERROR: V14 nx(23);

    OFPSCFC_BAD_FLAGS: V11 of(10, 0);
    OFPSCFC_BAD_LEN: V11 of(10, 1);
    OFPSCFC_EPERM: V12 of(10, 2);

    OFPRRFC_STALE: V12 of(11, 0);
    OFPRRFC_UNSUP: V12 of(11, 1);
    OFPRRFC_BAD_ROLE: V10 nx10(1, 513), V12 of(11, 2);
    OFPRRFC_ID_UNSUP: V15 of(11, 3);
    OFPRRFC_ID_IN_USE: V15 of(11, 4);

    OFPMMFC_UNKNOWN: V13 of(12, 0);
    OFPMMFC_METER_EXISTS: V13 of(12, 1);
    OFPMMFC_INVALID_METER: V13 of(12, 2);
    OFPMMFC_UNKNOWN_METER: V13 of(12, 3);
    OFPMMFC_BAD_COMMAND: V13 of(12, 4);
    OFPMMFC_BAD_FLAGS: V13 of(12, 5);
    OFPMMFC_BAD_RATE: V13 of(12, 6);
    OFPMMFC_BAD_BURST: V13 of(12, 7);
    OFPMMFC_BAD_BAND: V13 of(12, 8);
    OFPMMFC_BAD_BAND_VALUE: V13 of(12, 9);
    OFPMMFC_OUT_OF_METERS: V13 of(12, 10);
    OFPMMFC_OUT_OF_BANDS: V13 of(12, 11);

    OFPTFFC_BAD_TABLE: V13 of(13, 0);
    OFPTFFC_BAD_METADATA: V13 of(13, 1);
    OFPTFFC_EPERM: V13 of(13, 5);
    OFPTFFC_BAD_CAPA: V15 of(13, 6);
    OFPTFFC_BAD_MAX_ENT: V15 of(13, 7);
    OFPTFFC_BAD_FEATURES: V15 of(13, 8);
    OFPTFFC_BAD_COMMAND: V15 of(13, 9);
    OFPTFFC_TOO_MANY: V15 of(13, 10);
    NXTFFC_DUP_TABLE: V13 nx(44);

    OFPBPC_BAD_TYPE: V10 nx10(13, 2), V12 nx(25), V13 of(13, 2), V14 of(14, 0);
    OFPBPC_BAD_LEN: V10 nx10(13, 3), V12 nx(26), V13 of(13, 3), V14 of(14, 1);
    OFPBPC_BAD_VALUE: V10 nx10(13, 4), V12 nx(27), V13 of(13, 4), V14 of(14, 2);
    OFPBPC_TOO_MANY: V10 nx10(14, 3), V12 nx(28), V13 onf(4443), V14 of(14, 3);
    OFPBPC_DUP_TYPE: V10 nx10(14, 4), V12 nx(29), V13 onf(4444), V14 of(14, 4);
    OFPBPC_BAD_EXPERIMENTER: V10 nx10(14, 5), V12 nx(30), V13 onf(4445), V14 of(14, 5);
    OFPBPC_BAD_EXP_TYPE: V10 nx10(14, 6), V12 nx(31), V13 onf(4446), V14 of(14, 6);
    OFPBPC_BAD_EXP_VALUE: V10 nx10(14, 7), V12 nx(32), V13 onf(4447), V14 of(14, 7);
    OFPBPC_EPERM: V10 nx10(14, 8), V12 nx(33), V13 onf(4448), V14 of(14, 8);

    OFPACFC_INVALID: V13 onf(2370), V14 of(15, 0);
    OFPACFC_UNSUPPORTED: V13 onf(2371), V14 of(15, 1);
    OFPACFC_EPERM: V13 onf(2372), V14 of(15, 2);

    OFPBFC_UNKNOWN: V13 onf(2300), V14 of(17, 0);
    OFPBFC_EPERM: V13 onf(2301), V14 of(17, 1);
    OFPBFC_BAD_ID: V13 onf(2302), V14 of(17, 2);
    OFPBFC_BUNDLE_EXIST: V13 onf(2303), V14 of(17, 3);
    OFPBFC_BUNDLE_CLOSED: V13 onf(2304), V14 of(17, 4);
    OFPBFC_OUT_OF_BUNDLES: V13 onf(2305), V14 of(17, 5);
    OFPBFC_BAD_TYPE: V13 onf(2306), V14 of(17, 6);
    OFPBFC_BAD_FLAGS: V13 onf(2307), V14 of(17, 7);
    OFPBFC_MSG_BAD_LEN: V13 onf(2308), V14 of(17, 8);
    OFPBFC_MSG_BAD_XID: V13 onf(2309), V14 of(17, 9);
    OFPBFC_MSG_UNSUP: V13 onf(2310), V14 of(17, 10);
    OFPBFC_MSG_CONFLICT: V13 onf(2311), V14 of(17, 11);
    OFPBFC_MSG_TOO_MANY: V13 onf(2312), V14 of(17, 12);
    OFPBFC_MSG_FAILED: V13 onf(2313), V14 of(17, 13);
    OFPBFC_TIMEOUT: V13 onf(2314), V14 of(17, 14);
    OFPBFC_BUNDLE_IN_PROGRESS: V13 onf(2315), V14 of(17, 15);
    OFPBFC_SCHED_NOT_SUPPORTED: V15 of(17, 16);
    OFPBFC_SCHED_FUTURE: V15 of(17, 17);
    OFPBFC_SCHED_PAST: V15 of(17, 18);
    OFPBFC_BAD_VERSION: V14 nx(22);

    OFPMOFC_UNKNOWN: V14 of(16, 0);
    OFPMOFC_MONITOR_EXISTS: V10 nx10(1, 517), V12 nx(6), V14 of(16, 1);
    OFPMOFC_INVALID_MONITOR: V14 of(16, 2);
    OFPMOFC_UNKNOWN_MONITOR: V10 nx10(1, 519), V12 nx(8), V14 of(16, 3);
    OFPMOFC_BAD_COMMAND: V14 of(16, 4);
    OFPMOFC_BAD_FLAGS: V10 nx10(1, 518), V12 nx(7), V14 of(16, 5);
    OFPMOFC_BAD_TABLE_ID: V14 of(16, 6);
    OFPMOFC_BAD_OUT: V14 of(16, 7);

    NXTTMFC_BAD_COMMAND: V10 nx10(1, 527), V12 nx(16);
    NXTTMFC_BAD_OPT_LEN: V10 nx10(1, 528), V12 nx(17);
    NXTTMFC_BAD_FIELD_IDX: V10 nx10(1, 529), V12 nx(18);
    NXTTMFC_TABLE_FULL: V10 nx10(1, 530), V12 nx(19);
    NXTTMFC_ALREADY_MAPPED: V10 nx10(1, 531), V12 nx(20);
    NXTTMFC_DUP_ENTRY: V10 nx10(1, 532), V12 nx(21);
    NXTTMFC_INVALID_TLV_DEL: V10 nx10(1, 537), V12 nx(38);

    NXR_NOT_SUPPORTED: V10 nx10(1, 533), V12 nx(34);
    NXR_STALE: V10 nx10(1, 534), V12 nx(35);
    NXST_NOT_CONFIGURED: V10 nx10(1, 535), V12 nx(36);
}
