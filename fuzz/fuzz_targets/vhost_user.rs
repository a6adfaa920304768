#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| vswitch_fuzz::vhost_user::run(input));
