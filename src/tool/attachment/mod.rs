//! The files that a step attaches to its prompt: text and PDF as text, images as images.
//!
//! A file is known by its content, not its name.

#[cfg(feature = "pdf")]
mod pdf;

use std::{borrow::Cow, fs::File, io::Read, path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Workspace, blocking, files::text_of};
use crate::types::{Image, User, clip};

const MAX_FILE_BYTES: usize = 64 << 20;
/// For the text and the images of one prompt together.
const MAX_PROMPT_BYTES: usize = 16 << 20;

/// A conversation's first message: `prompt`, and the files at `paths`, from the work directory.
pub async fn attach(
    prompt: String,
    paths: Vec<String>,
    workspace: &Arc<Workspace>,
) -> Result<User, String> {
    if paths.is_empty() {
        return Ok(User { text: prompt.into(), images: Vec::new() });
    }
    let workspace = workspace.clone();
    blocking(move || message(prompt, &paths, &workspace)).await
}

fn message(mut text: String, paths: &[String], workspace: &Workspace) -> Result<User, String> {
    let (mut images, mut image_bytes) = (Vec::new(), 0);
    for name in paths.iter().filter(|name| !name.is_empty()) {
        let cannot = |why: String| format!("cannot attach {}: {why}", clip(name, 300));
        let content = read(&workspace.workdir.join(name), &workspace.home).map_err(|why| {
            cannot(format!("{why}. The run works in {}", workspace.workdir.display()))
        })?;
        if let Some(media_type) = image_type(&content) {
            image_bytes += content.len();
            let base64 = BASE64_STANDARD.encode(&content).into();
            images.push(Image { name: name.clone(), media_type: media_type.into(), base64 });
        } else {
            let body = text_in(&content).map_err(cannot)?.replace("\r\n", "\n");
            let name = Value::from(name.as_str());
            text.push_str(&format!("\n\n<file name={name}>\n{}\n</file>", body.trim_matches('\n')));
        }
        if text.len() + image_bytes > MAX_PROMPT_BYTES {
            return Err(cannot("a prompt and its attachments are limited to 16 MiB".into()));
        }
    }
    Ok(User { text: text.into(), images })
}

fn read(path: &Path, home: &Path) -> Result<Vec<u8>, String> {
    let path = path.canonicalize().map_err(|why| why.to_string())?;
    if path.starts_with(home) {
        return Err("it is in the home of Petasos".into());
    }
    if !path.is_file() {
        return Err("it is not a file".into());
    }
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content))
        .map_err(|why| why.to_string())?;
    if content.len() > MAX_FILE_BYTES {
        return Err("it is larger than the limit of 64 MiB".into());
    }
    Ok(content)
}

/// The formats that every provider takes.
fn image_type(content: &[u8]) -> Option<&'static str> {
    match content {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn text_in(content: &[u8]) -> Result<Cow<'_, str>, String> {
    if content.trim_ascii_start().starts_with(b"%PDF-") {
        #[cfg(feature = "pdf")]
        return pdf::text(content).map(Into::into);
        #[cfg(not(feature = "pdf"))]
        return Err("this build of Petasos lacks the `pdf` feature".into());
    }
    let text =
        text_of(content).ok_or("it is not text, a PDF, or a PNG, JPEG, GIF or WebP image")?;
    let is_unicode =
        encoding_rs::Encoding::for_bom(content).is_some() || str::from_utf8(content).is_ok();
    Ok(if is_unicode { text } else { in_legacy_encoding(content) })
}

fn in_legacy_encoding(content: &[u8]) -> Cow<'_, str> {
    let mut detector = chardetng::EncodingDetector::new(chardetng::Iso2022JpDetection::Deny);
    detector.feed(content, true);
    detector.guess(None, chardetng::Utf8Detection::Deny).decode(content).0
}
