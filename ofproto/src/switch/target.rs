//! A bridge has two sets of tables while a controller replaces restored ones.

use vswitch_openflow::{Error, ErrorCode};
use vswitch_pipeline::BridgeId;
use vswitch_pipeline::model::State;
use vswitch_tables::{Tables, TablesId};

/// Which tables of a bridge are meant.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// Those that controllers see.
    Programmed,
    /// Those that packets meet.
    Live,
    Tables(TablesId),
}

impl Target {
    pub fn find(self, state: &State, bridge: BridgeId) -> Result<&Tables, Error> {
        let bridge = state.bridge(bridge)?;
        match self {
            Self::Programmed => Ok(bridge.programmed()),
            Self::Live => Ok(&bridge.tables),
            Self::Tables(id) => bridge.tables_with(id).ok_or_else(|| {
                ErrorCode::OFPBRC_EPERM.because("the bridge's tables have been replaced")
            }),
        }
    }
}
