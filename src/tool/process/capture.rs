//! Keeps the two ends of a stream of any length, in bounded memory.

use std::collections::VecDeque;

use tokio::io::{AsyncRead, AsyncReadExt};

const CHUNK_BYTES: usize = 16 << 10;
/// Room for the mark, so that a text that was cut is itself within the limit.
const MARK_BYTES: usize = 64;

pub struct Capture {
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: VecDeque::new(), left_out: 0 }
    }

    /// Reads `stream` to its end. What was read is kept if the future is dropped.
    pub async fn read(&mut self, stream: Option<impl AsyncRead + Unpin>) {
        let Some(mut stream) = stream else { return };
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while let Ok(1..) = stream.read_buf(&mut chunk).await {
            self.push(&chunk);
            chunk.clear();
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = self.limit / 2 - self.head.len();
        let (first, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.limit / 2);
        self.tail.drain(..excess);
        self.left_out += excess;
    }

    /// The text, cut between characters.
    pub fn text(&self) -> String {
        let (older, newer) = self.tail.as_slices();
        if self.left_out == 0 {
            return String::from_utf8([&self.head[..], older, newer].concat())
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        }
        let tail = [older, newer].concat();
        let continues = |byte: &u8| byte & 0xC0 == 0x80;
        let end = self.head.len().saturating_sub(MARK_BYTES);
        let end = end - self.head[..=end].iter().rev().take(3).take_while(|b| continues(b)).count();
        let start = tail.iter().take(3).take_while(|byte| continues(byte)).count();
        format!(
            "{}\n[... {} bytes left out ...]\n{}",
            String::from_utf8_lossy(&self.head[..end]),
            self.left_out + (self.head.len() - end) + start,
            String::from_utf8_lossy(&tail[start..]),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Capture;

    #[test]
    fn a_long_stream_keeps_whole_characters_at_both_ends() {
        for limit in 400..408 {
            let mut capture = Capture::new(limit);
            let text = format!("FIRST{}LAST", "漢字".repeat(500));
            text.as_bytes().chunks(7).for_each(|chunk| capture.push(chunk));
            let kept = capture.text();
            assert!(kept.starts_with("FIRST") && kept.ends_with("LAST") && kept.len() <= limit);
            assert!(kept.contains("bytes left out") && !kept.contains('\u{fffd}'));
        }
    }

    #[test]
    fn a_stream_of_exactly_the_limit_is_whole() {
        let mut capture = Capture::new(6);
        capture.push("a漢bc".as_bytes());
        assert_eq!(capture.text(), "a漢bc");
    }
}
