//! What a file holds, by its content and not its name, and the text of the formats that hide it.

#[cfg(feature = "docx")]
mod docx;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "pdf")]
mod pdf;
#[cfg(feature = "pdf")]
mod pdf_draws;
mod reader_process;
#[cfg(any(feature = "docx", feature = "html", feature = "pdf"))]
mod reader_thread;

use std::fmt;

use memchr::memmem;
pub use reader_process::serve_as_reader;
use url::Url;

#[derive(Clone, Copy)]
pub enum Document {
    Pdf,
    Word,
}

impl Document {
    pub fn of(content: &[u8]) -> Option<Self> {
        let start = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        if start.trim_ascii_start().starts_with(b"%PDF-") {
            return Some(Self::Pdf);
        }
        // An archive has the names of its parts as they are.
        let has_body = || memmem::rfind(content, b"word/document").is_some();
        (content.starts_with(b"PK\x03\x04") && has_body()).then_some(Self::Word)
    }

    /// Blocks.
    pub fn text(self, content: &[u8]) -> Result<String, String> {
        reader_process::text(self, content).unwrap_or_else(|| self.text_in_this_process(content))
    }

    #[allow(unused_variables, reason = "a build may have no reader")]
    fn text_in_this_process(self, content: &[u8]) -> Result<String, String> {
        match self {
            #[cfg(feature = "pdf")]
            Self::Pdf => pdf::text(content),
            #[cfg(not(feature = "pdf"))]
            Self::Pdf => Err("this build of Petasos lacks the `pdf` feature".into()),
            #[cfg(feature = "docx")]
            Self::Word => docx::text(content),
            #[cfg(not(feature = "docx"))]
            Self::Word => Err("this build of Petasos lacks the `docx` feature".into()),
        }
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pdf => "a PDF",
            Self::Word => "a Word document",
        })
    }
}

/// The page at `url` as Markdown.
#[allow(unused_variables, reason = "a build may have no reader")]
pub fn page_text(html: &str, url: &Url) -> Result<String, String> {
    #[cfg(feature = "html")]
    return html::text(html, url);
    #[cfg(not(feature = "html"))]
    Err("this build of Petasos lacks the `html` feature".into())
}

/// The formats that every provider takes.
pub fn image_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
