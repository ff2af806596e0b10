//! What the fuzzers in `fuzz/` call. Each function panics if its input breaks an invariant.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzzer is told")]

use serde_json::json;

use crate::{
    batch::rows::{self, DecimalMarks, Wanted},
    text::{self, Prefer},
    tool,
    types::ApiMode,
    wire::{self, Decoder, ErrorResponse, batch::BatchMode},
    workflow::{self, Schema},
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

#[test]
fn every_seed_passes() {
    let targets = [
        ("replies", replies as fn(&[u8])),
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
