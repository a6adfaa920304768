//! The manual's own commands, so that tests run what users read.

use std::fs;

use crate::workspace;

/// The fenced block that contains `text`, in a page such as `docs/guides/cni.md`.
#[track_caller]
pub fn documented(page: &str, text: &str) -> String {
    let markdown = fs::read_to_string(workspace().join(page)).expect("the page exists");
    let mut blocks = markdown.split("```").skip(1).step_by(2);
    let block = blocks.find(|block| block.contains(text)).expect("a block has the text");
    block.split_once('\n').expect("a fence ends its line").1.to_owned()
}
