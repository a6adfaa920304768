//! Files of flows and groups.

use vswitch_openflow::message::text::{Numbered, parse_flow_file, parse_group_file};
use vswitch_openflow::message::*;
use vswitch_openflow::{Names, OfPort, TableId, Version};

use crate::samples::*;

fn names() -> Names {
    let mut names = Names::default();
    names.add_port(OfPort(1), "a#b");
    names.add_port(OfPort(2), "actions");
    names.add_table(TableId(3), "Output");
    names
}

#[test]
fn a_pasted_dump_reads_as_the_clean_file_does() {
    let pasted = "\u{feff}NXST_FLOW reply (xid=0x4): flags=[more]\r\n\
        \x20cookie=0x9, duration=1.5s, table=Output, n_packets=1, n_bytes=2, idle_timeout=6, \
        send_flow_rem idle_age=0, hard_age=1, priority=5,in_port=\"a#b\" actions=output:2 \r\n\
        \r\n\t# A comment.\rOFPST_FLOW reply (OF1.3) (xid=0x2):\n\
        DELETE_STRICT Priority=1,in_port=actions # why\n";
    let added =
        flow_mod("cookie=9,table=3,idle_timeout=6,send_flow_rem,priority=5,in_port=1,actions=2");
    let deleted = flow_mod("delete_strict priority=1,in_port=2");
    let expected = vec![Numbered { line: 2, value: added }, Numbered { line: 6, value: deleted }];
    assert_eq!(parse_flow_file(pasted, &names()), Ok(expected));
}

#[test]
fn dumped_lines_read_back() {
    let line = "cookie=0x9, table=Output, hard_timeout=7, check_overlap reset_counts importance=8, \
                priority=5,in_port=\"a#b\" actions=drop";
    let numeric = line.replace("Output", "3").replace("\"a#b\"", "1");
    assert_eq!(flow(&numeric).display(&names(), false).to_string(), line);
    for line in [
        "group_id=1,type=all",
        "group_id=2,type=ff,bucket=bucket_id:7,watch_port:1,watch_group:1,actions=output:1,output:2",
        "group_id=3,type=select,selection_method=hash,fields=ip_src=255.0.0.0,bucket=bucket_id:0,weight:0,actions=drop",
    ] {
        assert_eq!(group(line).display(&Names::default(), Version::V15).to_string(), line);
    }
}

#[test]
fn buckets_may_be_written_loosely() {
    let loose = "type=select group_id=1 bucket=output:1,weight=2, bucket=bucket_id(0),actions=output:2,watch_port:2 bucket=actions=";
    let tidy = "group_id=1,type=select,bucket=bucket_id:1,weight:2,actions=output:1,\
                bucket=bucket_id:0,watch_port:2,actions=output:2,bucket=bucket_id:2,actions=drop";
    assert_eq!(group(loose), group(tidy));
}

#[test]
fn a_cookie_mask_keeps_a_modification_from_adding() {
    let flow = flow_mod("modify cookie=0x12/-1,actions=drop");
    assert_eq!(flow.filter.cookie, CookieFilter { value: 0x12, mask: u64::MAX });
    assert!(!flow.adds_if_missing());
}

#[test]
fn faults_name_their_line_column_and_cause() {
    let check = |error: Option<text::FileError>, line: &str, culprit: &str, cause: &str| {
        let error = error.unwrap_or_else(|| panic!("{line} was accepted"));
        assert_eq!((error.line, error.column), (2, line.rfind(culprit).unwrap() + 1), "{error}");
        assert!(error.message.contains(cause), "{error}");
    };
    for (line, culprit, cause) in [
        ("ip,prioirty=1,actions=drop", "prioirty", "priority"),
        ("priority=65536,actions=drop", "65536", "16 bits"),
        ("table=254,actions=drop", "254", "253"),
        ("cookie=1/3,actions=drop", "3", "no mask"),
        ("ip,tcp", "", "actions="),
        ("out_port=1,actions=drop", "out_port", "dump or delete"),
        ("delete priority=1", "priority", "strict"),
        ("delete cookie=5", "5", "cookie=5/-1"),
        ("table=2,actions=goto_table:1", "goto", "table"),
    ] {
        check(
            parse_flow_file(&format!("actions=drop\n{line}"), &names()).err(),
            line,
            culprit,
            cause,
        );
    }
    for (line, culprit, cause) in [
        ("group_id=1", "group_id", "type="),
        ("group_id=1,type=selcet", "selcet", "select"),
        ("group_id=1,type=all,bucket=weight:1,drop", "group_id", "weights"),
        ("group_id=1,type=all,bucket=output:1,bucket=bucket_id:3,outptu:2", "outptu", "output"),
        ("group_id=1,type=select,selection_method=dp_hash,fields=ip_src", "dp_hash", "hash"),
        ("delete group_id=1,type=all", "type", "does not belong"),
    ] {
        check(parse_group_file(&format!("delete\n{line}"), &names()).err(), line, culprit, cause);
    }
}
