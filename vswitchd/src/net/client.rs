//! Who is at the other end of a connection, in words for an operator.

use std::fs;

use tokio::net::UnixStream;
use vswitch_ofproto::history::Author;

/// Such as `ovs-ofctl (pid 712, uid 0, login uid 1000, run by deploy.sh)`. Users go by number,
/// since looking up a name may wait for the network.
pub fn process_behind(stream: &UnixStream) -> Author {
    let Ok(peer) = stream.peer_cred() else { return Author("a local process".to_owned()) };
    let uid = peer.uid();
    let Some(pid) = peer.pid().filter(|&pid| pid != 0) else {
        return Author(format!("a process in another container (uid {uid})"));
    };
    let read = |pid: &str, file: &str| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let name_of = |pid: &str| Some(read(pid, "comm")?.trim_end().replace(char::is_control, "?"));
    let (pid, mut details) = (pid.to_string(), format!("pid {pid}, uid {uid}"));
    // It tells who is behind `sudo`.
    let login = read(&pid, "loginuid").and_then(|text| text.parse::<u32>().ok());
    details.extend(
        login.filter(|&it| it != uid && it != u32::MAX).map(|it| format!(", login uid {it}")),
    );
    let status = read(&pid, "status").unwrap_or_default();
    let parent = status.lines().find_map(|line| name_of(line.strip_prefix("PPid:")?.trim()));
    details.extend(parent.map(|name| format!(", run by {name}")));
    Author(format!("{} ({details})", name_of(&pid).as_deref().unwrap_or("a process")))
}
