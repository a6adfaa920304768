//! The release of Antrea under test, and the programs that a cluster needs beside it.

use std::path::{self, PathBuf};
use std::{env, fs};

const CONTENTS: &str = "ANTREA_BIN must name a folder that holds, from one release of Antrea: \
    antrea-agent, antrea-controller, antrea-cni, antctl, antrea.yml, and the test programs of \
    test/integration/ovs and test/integration/agent as ovs.test and agent.test. kube-apiserver and \
    kube-proxy must be there too, or on PATH. See docs/guides/antrea.md.";

/// The path of one of Antrea's files.
pub fn file(name: &str) -> String {
    find(name, [folder()])
}

/// The path of one of Kubernetes's programs.
pub fn kubernetes(name: &str) -> String {
    let path = env::var_os("PATH").unwrap_or_default();
    find(name, [folder()].into_iter().chain(env::split_paths(&path)))
}

/// The definitions of Antrea's resources, from its manifest.
pub fn definitions() -> Vec<String> {
    let manifest = fs::read_to_string(file("antrea.yml")).expect("the manifest is text");
    let manifest = manifest.replace("\r\n", "\n");
    let is_definition = |it: &&str| it.lines().any(|line| line == "kind: CustomResourceDefinition");
    manifest.split("\n---\n").filter(is_definition).map(str::to_owned).collect()
}

fn folder() -> PathBuf {
    let folder = env::var_os("ANTREA_BIN").and_then(|folder| path::absolute(folder).ok());
    folder.unwrap_or_else(|| panic!("ANTREA_BIN is not set. {CONTENTS}"))
}

fn find(name: &str, folders: impl IntoIterator<Item = PathBuf>) -> String {
    let found = folders.into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing. {CONTENTS}")).display().to_string()
}
