//! Controller roles.

use crate::wire::{BufMut, Put};
use crate::{ErrorCode, Reader, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Equal = 1,
    Primary = 2,
    Secondary = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleRequest {
    /// `None` only asks.
    pub role: Option<Role>,
    /// `None` in the Nicira form and when only asking.
    pub generation: Option<u64>,
}

/// A connection's role: the answer to a request, or news that another became primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoleStatus {
    pub role: Role,
    /// `None` until a controller has given one.
    pub generation: Option<u64>,
}

const NO_CHANGE: u32 = 0;
const NO_GENERATION: u64 = u64::MAX;

impl Role {
    fn from_wire(number: u32) -> Result<Self> {
        let roles = [Self::Equal, Self::Primary, Self::Secondary];
        let role = roles.into_iter().find(|&role| role as u32 == number);
        role.ok_or_else(|| ErrorCode::OFPRRFC_BAD_ROLE.because("there is no such role"))
    }
}

fn decode(body: &mut Reader) -> Result<(u32, u64)> {
    let role = body.u32()?;
    body.skip(4)?;
    Ok((role, body.u64()?))
}

/// In a role status the zeros say why the role changed: another controller asked to be primary.
fn encode(role: u32, generation: u64, out: &mut Vec<u8>) {
    out.put_u32(role);
    out.put_zeros(4);
    out.put_u64(generation);
}

impl RoleRequest {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        Ok(match decode(body)? {
            (NO_CHANGE, _) => Self { role: None, generation: None },
            (role, generation) => {
                Self { role: Some(Role::from_wire(role)?), generation: Some(generation) }
            }
        })
    }

    /// Nicira numbers the roles from 0.
    pub(super) fn decode_nicira(body: &mut Reader) -> Result<Self> {
        Ok(Self { role: Some(Role::from_wire(body.u32()?.saturating_add(1))?), generation: None })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        encode(self.role.map_or(NO_CHANGE, |role| role as u32), self.generation.unwrap_or(0), out);
    }
}

impl RoleStatus {
    pub(super) fn decode(body: &mut Reader) -> Result<Self> {
        let (role, generation) = decode(body)?;
        let generation = (generation != NO_GENERATION).then_some(generation);
        Ok(Self { role: Role::from_wire(role)?, generation })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        encode(self.role as u32, self.generation.unwrap_or(NO_GENERATION), out);
    }

    pub(super) fn encode_nicira(&self, out: &mut Vec<u8>) {
        out.put_u32(self.role as u32 - 1);
    }
}
