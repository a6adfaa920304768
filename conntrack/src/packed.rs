//! The 128-bit values that a connection stores: addresses and its label.

use std::net::IpAddr;

/// A `u128` without its 16-byte alignment, which would pad every connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackedU128([u64; 2]);

impl PackedU128 {
    pub fn get(self) -> u128 {
        u128::from(self.0[1]) << 64 | u128::from(self.0[0])
    }
}

impl From<u128> for PackedU128 {
    fn from(value: u128) -> Self {
        Self([value as u64, (value >> 64) as u64])
    }
}

impl From<IpAddr> for PackedU128 {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => u128::from(address.to_bits()).into(),
            IpAddr::V6(address) => address.to_bits().into(),
        }
    }
}
