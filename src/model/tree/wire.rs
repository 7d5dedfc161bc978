//! The protobuf fields that a `Directory` message is made of.

use super::modes::Mode;

/// A `NodeProperties` message that has only its `unix_mode`.
pub fn put_mode(out: &mut Vec<u8>, field: u8, mode: Option<&Mode>) {
    let Some(mode) = mode else { return };
    let (mut number, mut properties) = (Vec::new(), Vec::new());
    put_number(&mut number, 1, mode.bits().into());
    put_bytes(&mut properties, 3, &number);
    put_bytes(out, field, &properties);
}

pub fn put_bytes(out: &mut Vec<u8>, field: u8, bytes: &[u8]) {
    if !bytes.is_empty() {
        out.push(field << 3 | 2);
        put_varint(out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }
}

pub fn put_number(out: &mut Vec<u8>, field: u8, number: u64) {
    if number != 0 {
        out.push(field << 3);
        put_varint(out, number);
    }
}

fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
