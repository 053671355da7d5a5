//! Pages of the journal: any bytes are refused, or give a page that reads the same once it is written again.

#![no_main]

use toolfleet_partition::{Page, encode_after};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Some(page)) = Page::decode(bytes) else { return };
    let written = page.entries.iter().fold(encode_after(vec![Page::FORMAT], &page.header), encode_after);
    assert_eq!(Page::decode(&written), Ok(Some(page)));
});
