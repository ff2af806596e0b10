//! Turns the blocks of an MCP result into text and images.

use serde_json::Value;

use crate::{
    tool::Failure,
    types::{CallResult, Image},
};

/// What every provider that takes images accepts.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGE_BYTES: usize = 5 << 20;
const MAX_IMAGES: usize = 8;

pub fn read(tool: &str, result: &Value) -> Result<CallResult, Failure> {
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let (mut lines, mut images) = (Vec::new(), Vec::new());
    let has_text = blocks.iter().any(|block| block["type"] == "text");
    if !has_text && !result["structuredContent"].is_null() {
        lines.push(result["structuredContent"].to_string());
    }
    for block in blocks {
        let block = block.get("resource").unwrap_or(block);
        let media_type = block["mimeType"].as_str().unwrap_or("unknown");
        let data = block["data"].as_str().or(block["blob"].as_str());
        let is_shown = |data: &str| {
            IMAGE_TYPES.contains(&media_type)
                && data.len() <= MAX_IMAGE_BYTES
                && images.len() < MAX_IMAGES
        };
        lines.push(match (block["text"].as_str(), data) {
            (Some(text), _) => text.into(),
            (None, Some(data)) if is_shown(data) => {
                images.push(Image {
                    name: tool.into(),
                    media_type: media_type.into(),
                    base64: data.into(),
                });
                format!("[Image {} of this result.]", images.len())
            }
            (None, Some(data)) => {
                format!("[{} bytes of {media_type}, not shown.]", data.len() / 4 * 3)
            }
            (None, None) => block.to_string(),
        });
    }
    let text = if lines.is_empty() { "[No content.]".into() } else { lines.join("\n") };
    if result["isError"] == true {
        return Err(Failure::failed(text));
    }
    Ok(CallResult { images, ..CallResult::ok(text) })
}
