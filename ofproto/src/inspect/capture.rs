//! Copying a port's frames for someone who watches.

use std::ops::Deref;
use std::sync::Arc;

use vswitch_pipeline::model::Tap;
use vswitch_report::CaptureRequest;

use crate::Switch;

const MAX_CAPTURES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("there is no open port named {0:?}; a bond is captured by the names of its members")]
    NoSuchPort(String),
    #[error("{MAX_CAPTURES} captures are running already, which is the limit")]
    TooMany,
}

/// A running capture, whose frames are in its [`Tap`]. Dropping it stops it.
pub struct Capture {
    switch: Arc<Switch>,
    tap: Arc<Tap>,
}

impl Capture {
    /// The capture has every frame that is received from now on.
    pub fn start(switch: &Arc<Switch>, request: CaptureRequest) -> Result<Self, CaptureError> {
        let capture = Self { switch: Arc::clone(switch), tap: Arc::new(Tap::new(request)) };
        if !capture.has_port() {
            return Err(CaptureError::NoSuchPort(capture.request.port.clone()));
        }
        let add = |taps: &mut Vec<_>| {
            (taps.len() < MAX_CAPTURES).then(|| taps.push(Arc::clone(&capture.tap)))
        };
        switch.edit_taps(&capture.request.port, add).ok_or(CaptureError::TooMany)?;
        switch.settle();
        Ok(capture)
    }

    pub fn has_port(&self) -> bool {
        self.switch.read(|state| state.interface_named(&self.request.port).is_some())
    }

    pub fn is_running(&self) -> bool {
        self.switch.read(|state| state.taps.iter().any(|tap| Arc::ptr_eq(tap, &self.tap)))
    }

    /// Records no more. What is in the buffer can still be taken.
    pub fn stop(&self) {
        if self.is_running() {
            self.switch.edit_taps(&self.request.port, |taps| {
                taps.retain(|tap| !Arc::ptr_eq(tap, &self.tap))
            });
        }
    }
}

impl Deref for Capture {
    type Target = Tap;

    fn deref(&self) -> &Tap {
        &self.tap
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.stop();
    }
}
