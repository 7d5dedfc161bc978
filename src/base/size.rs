//! Amounts of memory or disk, as a user types them.

/// Bytes, or a number with `K`, `M`, `G` or `T`, which are powers of 1024. `GB` and `GiB` mean `G`.
pub fn parse(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected a size such as 512M or 1.5G";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.as_bytes() {
        b"" | b"b" => 0,
        [letter] | [letter, b'b'] | [letter, b'i', b'b'] => {
            1 + b"kmgt".iter().position(|known| known == letter).ok_or(EXPECTED)?
        }
        _ => return Err(EXPECTED),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| EXPECTED)? * (1_u64 << (10 * power)) as f64;
    if (0.0..(1_u64 << 60) as f64).contains(&bytes) { Ok(bytes as u64) } else { Err(EXPECTED) }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn units_are_binary_and_nonsense_is_refused() {
        for (text, bytes) in [("0", 0), ("7b", 7), ("2k", 2048), ("1.5 GiB", 3 << 29), ("1TB", 1 << 40)] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "-1M", "1e3", "inf", "3 pears", "9999999T", "1é"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
