//! What the fuzzers in `fuzz/` call. Each function panics if its input breaks an invariant.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzzer is told")]

use std::io::Cursor;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::FutureExt;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::{
    agent,
    batch::rows::{self, DecimalMarks, Wanted},
    server::Verifier,
    testing::scenario,
    text::{self, Prefer},
    tool::{self, Document},
    types::{ApiMode, Image, Secret, ToolSpec},
    wire::{self, Decoder, ErrorResponse, batch::BatchMode},
    workflow::{self, Cron, Schema, SearchProvider, SignatureScheme},
};

/// Every decoder reads the same from `bytes`, however they are cut.
pub fn replies(bytes: &[u8]) {
    use ApiMode::*;
    for mode in [ChatCompletions, CodexResponses, AnthropicMessages, BedrockConverse] {
        let decode = |size: usize| {
            let mut decoder = Decoder::new(wire::protocol(mode), &|_| {});
            bytes.chunks(size).try_for_each(|chunk| decoder.feed(chunk))?;
            decoder.finish("issuer")
        };
        let whole = decode(usize::MAX);
        assert_eq!(whole, decode(bytes.len() % 7 + 1));
        whole.into_iter().for_each(|mut reply| wire::read_text_calls(&mut reply));
    }
    let text = String::from_utf8_lossy(bytes);
    for mode in [BatchMode::Anthropic, BatchMode::Chat, BatchMode::Responses] {
        let _ = (mode.read_batch(bytes), mode.read_page(bytes));
        let _ = mode.read_result(&text).map(|(_, answer)| mode.read_answer(&answer, "issuer"));
    }
    let error = ErrorResponse::new(400, text);
    let _ = (wire::classify(&error), wire::wait_named_in(&error));
}

/// What tools read: a file in any encoding, a command's output and a web page.
pub fn texts(bytes: &[u8]) {
    let Some(decoded) = text::decode(bytes, Prefer::Western) else { return };
    let line = decoded.text.lines().nth(1).unwrap_or("a");
    if let Ok(patched) = text::patched(bytes, line, line) {
        assert_eq!(patched, bytes);
    }
    let _ = (text::patched(bytes, line, "é\n"), text::rewritten(bytes, &decoded.text));
    assert!(tool::as_shown(&decoded.text).len() <= 2 * decoded.text.len());
    let _ = tool::page_text(&decoded.text, &"http://example.com/a/".parse().unwrap());
}

/// A workflow is refused with a place in its file, or else comes back the same from the store.
pub fn workflows(bytes: &[u8]) {
    let Ok(text) = workflow::decode_text(bytes) else { return };
    // Such a workflow would make the loader open whatever path the fuzzer thought of.
    if ["uses", "skills", "include", "file"].iter().any(|key| text.contains(key)) {
        return;
    }
    if text.starts_with("models") {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, bytes).unwrap();
        if let Err(why) = workflow::load_models(config.path()) {
            assert!(why.to_string().contains(&*config.path().to_string_lossy()), "{why}");
        }
    }
    match workflow::parse(&text, "flow.yaml", &[]) {
        Ok(definition) => {
            let restored = definition.snapshot().restore(&[]).unwrap();
            assert_eq!(restored.snapshot().fingerprint(), definition.snapshot().fingerprint());
        }
        Err(why) => assert!(why.to_string().contains("flow.yaml"), "{why}"),
    }
}

/// A table is read, or refused by its name.
pub fn rows(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let fields = json!({"id": {"type": "string"}, "amount": {"type": "number"}});
    let shape = Schema::declared(json!({"type": "object", "properties": fields})).unwrap();
    let wanted = ["id", "amount"].map(|name| Wanted { name: name.into(), is_required: true });
    let mut marks = DecimalMarks::default();
    let table = rows::read(file.path(), &wanted, &mut |columns, row| {
        marks.learn_from(&row, columns, &shape);
        let _ = rows::inputs_of(&row, columns, marks, &shape);
        Ok(())
    });
    if let Err(why) = table {
        assert!(why.to_string().contains(&*file.path().to_string_lossy()), "{why}");
    }
}

/// A PDF gives some text, or is refused as one.
pub fn pdfs(bytes: &[u8]) {
    match Document::Pdf.text(bytes) {
        Ok(text) => assert!(!text.is_empty()),
        Err(why) => assert!(why.contains("PDF"), "{why}"),
    }
}

/// A Word document is read, or refused as one. An archive's checksums would refuse nearly every
/// mutation, so other input is packed first: it is names and contents, each ended by a zero.
pub fn docx(bytes: &[u8]) {
    let archive = if bytes.starts_with(b"PK") { bytes.to_vec() } else { packed(bytes) };
    if let Err(why) = Document::Word.text(&archive) {
        assert!(why.contains("Word document"), "{why}");
    }
}

/// A ZIP archive with no compression.
fn packed(parts: &[u8]) -> Vec<u8> {
    let (mut archive, mut directory, mut count) = (Vec::new(), Vec::new(), 0_u16);
    let (short, long) = (|it| u16::to_le_bytes(it as u16), |it| u32::to_le_bytes(it as u32));
    let mut parts = parts.split(|byte| *byte == 0).take(100);
    while let Some((name, content)) = parts.next().zip(parts.next()) {
        let (sum, size) = (crc32fast::hash(content).to_le_bytes(), long(content.len()));
        let version_to_date = [20, 0, 0, 0, 0, 0, 0, 0, 33, 0];
        let header = [&version_to_date[..], &sum, &size, &size, &short(name.len()), &[0; 2]];
        let (header, offset) = (header.concat(), long(archive.len()));
        directory.extend([&b"PK\x01\x02\x14\0"[..], &header, &[0; 10], &offset, name].concat());
        archive.extend([&b"PK\x03\x04"[..], &header, name, content].concat());
        count += 1;
    }
    let (count, size, offset) = (count.to_le_bytes(), long(directory.len()), long(archive.len()));
    [&archive[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &size, &offset, &[0; 2]]
        .concat()
}

/// What other programs send: an MCP server's output, a search service's answer, an image and a
/// webhook's headers.
pub fn messages(bytes: &[u8]) {
    let repair = |output: &[u8]| {
        let (mut lines, mut reader) =
            (String::new(), tool::repaired_messages(Cursor::new(output.to_vec())));
        reader.read_to_string(&mut lines).now_or_never().unwrap().unwrap();
        lines
    };
    let (text, repaired) = (String::from_utf8_lossy(bytes), repair(bytes));
    assert!(repaired.lines().all(|line| line.starts_with('{')), "{repaired}");
    for message in repaired.lines().flat_map(serde_json::from_str::<Value>) {
        let _ = [false, true].map(|json| tool::read_mcp_result("a", &message["result"], json));
    }
    let is_message = |line: &&str| {
        serde_json::from_str::<Value>(line).is_ok_and(|it| it["jsonrpc"].is_string())
            && line.contains(r#""jsonrpc""#)
    };
    assert!(text.lines().filter(is_message).all(|whole| repaired.contains(whole.trim())));

    for provider in [SearchProvider::Brave, SearchProvider::Searxng] {
        let list = tool::results_in(&text, provider);
        assert!(list.is_none_or(|it| it.starts_with("1. ") || it.starts_with("[No results")));
    }

    let base64 = BASE64_STANDARD.encode(bytes).into();
    agent::dimensions(&Image { name: String::new(), media_type: String::new(), base64 });

    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
    };
    let headers: HeaderMap = text.lines().filter_map(header).collect();
    for scheme in [SignatureScheme::Github, SignatureScheme::Standard] {
        let verifier = Verifier::new(scheme, &Secret::new("c2VjcmV0")).unwrap();
        assert!(verifier.verify(&headers, bytes, 1_000_000).is_err());
    }
}

/// A tool's schema on the first line, and then a model's arguments or its text.
pub fn calls(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let Some((schema, written)) = text.split_once('\n') else { return };
    let schema: Value = serde_json::from_str(schema).unwrap_or_default();
    let parameters = wire::plain_tool_schema(&schema);
    assert!(parameters["type"] == "object" && parameters["properties"].is_object());
    if let Ok(mut arguments) = serde_json::from_str::<Value>(written) {
        let names = |it: &Value| it.as_object().map(|it| Vec::from_iter(it.keys().cloned()));
        let before = names(&arguments);
        agent::unquote(&schema, &mut arguments);
        assert!(before.is_none() || before == names(&arguments));
    }
    let (name, description) = ("search".into(), String::new());
    let tools = [ToolSpec { name, description, parameters: parameters.into() }];
    assert!(agent::leaked_call(written, &tools).is_none_or(|name| name == "search"));
}

/// What users write beside a workflow: its scenarios, a skill and a `cron`.
pub fn companions(bytes: &[u8]) {
    const WORKFLOW: &[u8] = include_bytes!("../fuzz/seeds/workflows/unattended.yaml");
    let Ok(text) = workflow::decode_text(bytes) else { return };
    if let Err((line, _)) = tool::split_skill(&text) {
        assert!(line >= 1);
    }
    if let Ok(cron) = Cron::parse(&text, TimeZone::get("Europe/Lisbon").unwrap()) {
        let now = 1_800_000_000_000;
        assert!(cron.next_after(now).is_none_or(|next| next > now));
    }
    if text.contains("scenarios") {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("flow.test.yaml");
        std::fs::write(folder.path().join("flow.yaml"), WORKFLOW).unwrap();
        std::fs::write(&file, format!("workflow: flow.yaml\n{text}")).unwrap();
        if let Err(why) = scenario::load(&file) {
            assert!(why.to_string().contains("flow.test.yaml"), "{why}");
        }
    }
}

#[test]
fn every_seed_passes() {
    let targets = [
        ("calls", calls as fn(&[u8])),
        ("companions", companions),
        ("docx", docx),
        ("messages", messages),
        ("pdfs", pdfs),
        ("replies", replies),
        ("rows", rows),
        ("texts", texts),
        ("workflows", workflows),
    ];
    for (name, target) in targets {
        let folder = format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        for seed in std::fs::read_dir(folder).unwrap() {
            target(&std::fs::read(seed.unwrap().path()).unwrap());
        }
    }
}

/// Or the fuzzer would only ever see an archive refused.
#[test]
#[cfg(feature = "docx")]
fn a_packed_seed_is_read_as_a_document() {
    let text = Document::Word.text(&packed(include_bytes!("../fuzz/seeds/docx/parts"))).unwrap();
    assert!(text.contains("The ferry sails") && text.contains("Tides permitting"), "{text}");
}
