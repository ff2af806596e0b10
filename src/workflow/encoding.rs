//! Text as people's editors save it: UTF-8 or UTF-16, with or without a mark, any line ends.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// `bytes` as text whose lines end in `\n`. The error says where they stop being text.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = unicode_form(bytes);
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let text = with_unix_line_ends(&text);
    let Some(at) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER))
    else {
        return Ok(text);
    };
    let line = text[..at].matches('\n').count() + 1;
    let column = text[..at].chars().rev().take_while(|c| *c != '\n').count() + 1;
    Err(format!("{line}:{column}: this is not UTF-8 or UTF-16 text; save the file as UTF-8"))
}

/// The form of Unicode that text beginning with `bytes` has, and the length of its mark.
pub fn unicode_form(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or_else(|| (unmarked(bytes), 0))
}

pub fn with_unix_line_ends(text: &str) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into() }
}

/// UTF-8 text holds no zero bytes, and UTF-16 has one in each space and line end.
fn unmarked(bytes: &[u8]) -> &'static Encoding {
    let zeros = |parity| bytes.iter().skip(parity).step_by(2).filter(|byte| **byte == 0).count();
    let enough = bytes.len() / 32;
    match (zeros(0), zeros(1)) {
        (even, odd) if odd > even.max(enough) => UTF_16LE,
        (even, odd) if even > odd.max(enough) => UTF_16BE,
        _ => UTF_8,
    }
}
