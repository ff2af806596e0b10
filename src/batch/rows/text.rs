//! A file's bytes as UTF-8, whatever they were saved as.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek},
};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::workflow::unicode_form;

const PIECE_BYTES: u64 = 64 << 10;
/// The detector is slow, and sure of itself long before this.
const MOST_BYTES_TO_GUESS_FROM: usize = 256 << 10;

pub struct Text {
    file: File,
    encoding: &'static Encoding,
    is_guessed: bool,
}

impl Text {
    pub fn new(mut file: File) -> io::Result<Self> {
        let mut start = Vec::new();
        file.by_ref().take(PIECE_BYTES).read_to_end(&mut start)?;
        file.rewind()?;
        let (unicode, mark) = unicode_form(&start);
        let legacy = if unicode == UTF_8 && mark == 0 { legacy_encoding(&file)? } else { None };
        Ok(Self { file, encoding: legacy.unwrap_or(unicode), is_guessed: legacy.is_some() })
    }

    /// Reads from the start. Bytes that break a UTF-8 file arrive as they are.
    pub fn reader(&self) -> io::Result<impl BufRead + '_> {
        (&self.file).rewind()?;
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(Some(self.encoding).filter(|encoding| *encoding != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(&self.file);
        Ok(BufReader::new(decoder))
    }

    pub fn guess(&self) -> Option<&'static str> {
        self.is_guessed.then(|| self.encoding.name())
    }
}

/// `None` for UTF-8. The lines vote, so that one damaged row does not garble all the others.
fn legacy_encoding(file: &File) -> io::Result<Option<&'static Encoding>> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let (mut file, mut line) = (BufReader::new(file), Vec::new());
    let (mut valid, mut invalid, mut fed) = (0_u64, 0_u64, 0);
    while file.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut line)? > 0 {
        let is_last = file.fill_buf()?.is_empty();
        let end = match str::from_utf8(&line) {
            // The piece ends within a character.
            Err(why) if why.error_len().is_none() && !is_last => why.valid_up_to(),
            _ => line.len(),
        };
        let piece = &line[..end];
        if !piece.is_ascii() {
            *(if str::from_utf8(piece).is_ok() { &mut valid } else { &mut invalid }) += 1;
            if fed < MOST_BYTES_TO_GUESS_FROM {
                detector.feed(piece, false);
                fed += piece.len();
            }
        }
        line.drain(..end);
    }
    Ok((invalid > valid).then(|| detector.guess(None, Utf8Detection::Deny)))
}
