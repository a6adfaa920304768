//! A value's bits are the same however wide it is held.

use proptest::collection::vec;
use proptest::prelude::*;
use vswitch_openflow::Value;
use vswitch_property::for_all;

#[test]
fn narrow_values_are_cut_and_joined_as_wide_ones_are() {
    let value = || vec(any::<u8>(), 0..20).prop_map(|bytes| Value::from_bytes(&bytes));
    for_all(
        2000,
        (value(), value(), 0..140_usize, 0..140_usize),
        |(mut own, part, offset, len)| {
            let mut wide = own.resized(Value::MAX_LEN);
            assert_eq!(own.extract(offset, len), wide.extract(offset, len));
            own.insert(offset, len, &part);
            wide.insert(offset, len, &part);
            assert_eq!(own, wide.resized(own.len()));
        },
    );
}
