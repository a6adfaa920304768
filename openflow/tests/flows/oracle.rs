//! Random flows, compared with what a stock `ovs-ofctl` makes of them.

use std::{io::Write, process::Command};

use vswitch_openflow::{ErrorCode, Match, Reader, Version, generate::Generator};

use crate::Flow;

const FLOWS: usize = 500;

/// A flow mod as `ovs-ofctl` encodes it, and as it prints that encoding.
struct Reference {
    text: String,
    message: Vec<u8>,
}

/// `None` if the tool is not installed.
fn reference(lines: &[String], options: &[&str]) -> Option<Vec<Reference>> {
    if Command::new("ovs-ofctl").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "ovs-ofctl is not installed");
        // Straight to the terminal, since Cargo hides what a passing test prints.
        let test = std::thread::current().name().unwrap_or("?").to_owned();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: ovs-ofctl is not installed");
        return None;
    }
    let mut file = tempfile::NamedTempFile::new().unwrap();
    writeln!(file, "{}", lines.join("\n")).unwrap();
    let run = |verbosity: &[&str]| {
        let mut command = Command::new("ovs-ofctl");
        command.args(options).args(verbosity).arg("parse-flows").arg(file.path());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let output = String::from_utf8(output.stdout).unwrap();
        output.split("_FLOW_MOD ").skip(1).map(String::from).collect::<Vec<_>>()
    };
    let references: Vec<_> = std::iter::zip(run(&[]), run(&["-mmmmm"]))
        .map(|(plain, dump)| Reference { text: after_priority(&plain), message: undump(&dump) })
        .collect();
    assert_eq!(references.len(), lines.len());
    Some(references)
}

fn after_priority(printed: &str) -> String {
    let line = printed.lines().next().unwrap();
    let rest = line.split_once("priority=").map_or(line, |(_, rest)| rest);
    rest.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start_matches([',', ' ']).into()
}

fn undump(dump: &str) -> Vec<u8> {
    let rows = dump.lines().filter(|row| row.starts_with("0000"));
    let digits = rows.flat_map(|row| row[8..].split('|').next().unwrap().chars());
    hex::decode(digits.filter(char::is_ascii_hexdigit).collect::<String>()).unwrap()
}

/// The match and the instructions of an `NXT_FLOW_MOD` or a later `OFPT_FLOW_MOD`.
fn split(message: &[u8], version: Version) -> (&[u8], &[u8]) {
    if version == Version::V11 {
        return message[48..].split_at(88);
    }
    let at = if version == Version::V10 { 40 } else { 50 };
    let len = usize::from(u16::from_be_bytes([message[at], message[at + 1]]));
    let (pattern, actions) = message[48..].split_at(len.next_multiple_of(8));
    (if version == Version::V10 { &pattern[..len] } else { pattern }, actions)
}

#[test]
fn random_flows_have_the_same_bytes_and_text() {
    for version in Version::ALL {
        let mut generator = Generator::new(version.wire().into());
        let lines: Vec<_> = (0..FLOWS).map(|_| generator.flow(version)).collect();
        let format = match version {
            Version::V10 => "NXM+table_id",
            Version::V11 => "OpenFlow11",
            _ => "OXM",
        };
        let Some(references) = reference(&lines, &["-O", version.name(), "-F", format]) else {
            return;
        };
        for (line, theirs) in lines.iter().zip(references) {
            let ours = Flow::parse(line).checked(version).unwrap();
            let (pattern, actions) = split(&theirs.message, version);
            let (our_pattern, our_actions) = ours.encode(version);
            assert_eq!(ours.sent(version).text(), theirs.text, "{line}");
            assert_eq!(hex::encode(our_pattern), hex::encode(pattern), "{line}");
            assert_eq!(hex::encode(our_actions), hex::encode(actions), "{line}");
        }
    }
}

#[test]
fn fixed_matches_have_the_same_bytes() {
    let mut generator = Generator::new(10);
    let flows = (0..FLOWS * 2).map(|_| Flow::parse(&generator.flow(Version::V10)));
    let mut flows: Vec<_> = flows.filter(|flow| flow.pattern.fits_of10()).collect();
    flows.iter_mut().for_each(|flow| flow.actions.clear());
    assert!(flows.len() > 30);
    let lines: Vec<_> = flows.iter().map(|flow| format!("priority=1,{}", flow.text())).collect();
    let Some(references) = reference(&lines, &["-F", "OpenFlow10"]) else { return };
    for (flow, theirs) in flows.iter().zip(references) {
        let mut bytes = Vec::new();
        flow.pattern.encode_of10(&mut bytes);
        assert_eq!(hex::encode(&bytes), hex::encode(&theirs.message[8..48]), "{}", theirs.text);
        let decoded = Match::decode_of10(&mut Reader::new(&bytes, ErrorCode::OFPBRC_BAD_LEN));
        assert_eq!(decoded.as_ref(), Ok(&flow.pattern));
    }
}
