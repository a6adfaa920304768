//! The limits on what a transaction selects. A short request can ask for every row many times over.

use std::collections::HashSet;

use serde_json::Value;

use crate::database::RowId;
use crate::error::{Error, Result};

const MAX_LEN: usize = 64 << 20;
/// By how much the rows that are selected again may outweigh those selected for the first time.
const MAX_REPEATED_LEN: usize = 1 << 20;

/// What has been selected so far, in bytes of JSON.
#[derive(Default)]
pub(super) struct Selection {
    rows: HashSet<RowId>,
    fresh: usize,
    repeated: usize,
}

impl Selection {
    /// Gives `json` back if there is room for it.
    pub fn admit(&mut self, row: RowId, json: Value) -> Result<Value> {
        let tally = if self.rows.insert(row) { &mut self.fresh } else { &mut self.repeated };
        *tally += json.to_string().len();
        let details = if self.fresh + self.repeated > MAX_LEN {
            format!("a transaction may select at most {} MiB", MAX_LEN >> 20)
        } else if self.repeated > self.fresh + MAX_REPEATED_LEN {
            "the transaction selects the same rows too many times".to_owned()
        } else {
            return Ok(json);
        };
        Err(Error::new("resources exhausted", details))
    }
}
