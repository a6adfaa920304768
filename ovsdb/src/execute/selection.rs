//! The limit on what a transaction selects. A short request can ask for every row many times over.
//! Asking for each once is always allowed, or a database could grow too large to be read.

use std::collections::HashMap;

use serde_json::Value;

use crate::database::RowId;
use crate::error::{Error, Result};
use crate::footprint;

/// By how many bytes repeated selections may exceed first-time selections.
const MAX_EXCESS: usize = 16 << 20;

/// What has been selected so far, in bytes of memory.
#[derive(Default)]
pub(super) struct Selection {
    /// The most that has been selected of each row at once. Only what goes beyond it is fresh.
    largest: HashMap<RowId, usize>,
    fresh: usize,
    repeated: usize,
}

impl Selection {
    /// Gives `json` back if there is room for it.
    pub fn admit(&mut self, row: RowId, json: Value) -> Result<Value> {
        let (size, largest) = (footprint::of(&json), self.largest.entry(row).or_default());
        self.fresh += size.saturating_sub(*largest);
        self.repeated += size.min(*largest);
        *largest = size.max(*largest);
        if self.repeated > self.fresh + MAX_EXCESS {
            let details = "the transaction selects the same rows too many times";
            return Err(Error::new("resources exhausted", details));
        }
        Ok(json)
    }
}
