//! Files that join a prompt.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{on, run};
use crate::support::{
    project::Project,
    provider::{Answer, Provider, Request},
};

const FLOW: &str = "inputs: {files: [string], extra: string?}
steps: {read: {prompt: Read these., attach: ['{{ inputs.files }}', '{{ inputs.extra }}']}}";

/// What the model is sent when `content` is attached, or the run's error.
fn attach(content: impl AsRef<[u8]>) -> Result<Request, String> {
    let (project, provider) = (Project::new(), Provider::by_turn([Answer::text("Read.")]));
    project.write("my file", content);
    let result = run(&project, &on(&provider, FLOW), &["-i", r#"files=["my file"]"#]).json();
    provider.requests().pop().ok_or_else(|| result["error"].to_string())
}

#[test]
fn text_arrives_whatever_its_encoding() {
    let (french, chinese) =
        ("Le café est fermé à midi.", "图书馆星期天上午十一点开门，下午四点关门。");
    let utf16 = format!("\u{feff}{french}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, text) in [
        (french.as_bytes().to_vec(), french),
        (utf16, french),
        (encoding_rs::WINDOWS_1252.encode(french).0.to_vec(), french),
        (encoding_rs::GBK.encode(chinese).0.to_vec(), chinese),
    ] {
        let expected = format!("Read these.\n\n<file name=\"my file\">\n{text}\n</file>");
        assert_eq!(attach(bytes).unwrap().task(), expected);
    }
}

#[test]
fn an_image_arrives_as_an_image() {
    let request = attach(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR").unwrap();

    assert_eq!(request.messages[0].images, 1);
    assert!(request.body.to_string().contains("data:image/png;base64,iVBORw0KGgo"));
}

/// The last request of an agent that outgrows a task with an image, under this summariser.
fn after_compression(summarise: fn(&Request) -> Answer) -> Request {
    let turns = AtomicUsize::new(0);
    let provider = Provider::start(move |request| {
        if request.body["tools"].is_null() {
            return summarise(request);
        }
        match turns.fetch_add(1, Ordering::SeqCst) {
            turn @ ..12 => Answer::call("count", serde_json::json!({"from": turn})),
            _ => Answer::text("Done."),
        }
    });
    let flow = "tools: {count: {args: {from: integer}, run: [seq, '{{ args.from }}', 700]}}
agents: {a: {tools: [count], context: {threshold: 0.05, keep_tokens: 500}}}
steps: {look: {agent: a, prompt: Look., attach: cat.png}}";
    let project = Project::new();
    project.write("cat.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    run(&project, &on(&provider, flow), &[]).exits(0);
    provider.requests().pop().unwrap()
}

#[test]
fn compression_replaces_an_image_with_a_description() {
    let last = after_compression(|request| match request.messages[0].images {
        0 => Answer::text(request.last().lines().nth(1).unwrap()),
        _ => Answer::text("It shows a grey cat."),
    });
    let task = &last.messages[0];
    assert!(task.images == 0 && task.text.starts_with("Look."), "{task:?}");
    assert!(task.text.contains("cat.png") && task.text.contains("grey cat"), "{task:?}");
}

#[test]
fn a_summariser_that_takes_no_images_still_summarises() {
    let last = after_compression(|request| match request.messages[0].images {
        0 => Answer::text("Counting."),
        _ => Answer::failure(400, "this model takes only text"),
    });
    let task = &last.messages[0];
    assert!(task.images == 0 && task.text.contains("cat.png"), "{task:?}");
    assert!(task.text.contains("Counting."), "{task:?}");
}

#[test]
fn a_file_that_cannot_be_attached_fails_the_step_by_name() {
    assert!(attach(b"PK\x03\x04\0\0").unwrap_err().contains("my file: it is not text"));
    assert!(attach("x".repeat(17 << 20)).unwrap_err().contains("16 MiB"));
}

#[cfg(feature = "pdf")]
mod pdf {
    use super::attach;

    /// One page that draws `page`, where `/Form Do` draws `form`.
    fn pdf(page: &str, form: &str) -> String {
        let stream = |keys, body: &str| {
            format!("<<{keys}/Length {}>>\nstream\n{body}\nendstream", body.len())
        };
        let objects = [
            "<</Type/Catalog/Pages 2 0 R>>".into(),
            "<</Type/Pages/Kids[3 0 R]/Count 1>>".into(),
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R\
             /Resources<</Font<</F 5 0 R>>/XObject<</Form 6 0 R>>>>>>"
                .into(),
            stream("", page),
            "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".into(),
            stream("/Subtype/Form", form),
        ];
        let (mut file, mut table) =
            ("%PDF-1.4\n".to_owned(), "xref\n0 7\n0000000000 65535 f \n".to_owned());
        for (number, object) in (1..).zip(objects) {
            table += &format!("{:010} 00000 n \n", file.len());
            file += &format!("{number} 0 obj\n{object}\nendobj\n");
        }
        format!("{file}{table}trailer\n<</Size 7/Root 1 0 R>>\nstartxref\n{}\n%%EOF", file.len())
    }

    const WORDS: &str = "BT /F 12 Tf 50 700 Td (Rent is due on Friday.) Tj ET";

    #[test]
    fn a_pdf_arrives_as_its_text() {
        for file in
            [pdf(WORDS, ""), pdf("/Form Do", WORDS), pdf(&format!("{WORDS} /Missing Do"), "")]
        {
            assert!(attach(file).unwrap().task().contains("Rent is due on Friday."));
        }
    }

    #[test]
    fn a_damaged_or_scanned_pdf_is_an_error_and_not_a_crash() {
        for (file, says) in [
            (pdf(WORDS, "")[..200].to_owned(), "damaged"),
            (pdf("/Form Do", "/Form Do"), "damaged"),
            (pdf("0 0 9 9 re f", ""), "holds no text"),
        ] {
            let error = attach(file).unwrap_err();
            assert!(error.contains(says), "{error}");
        }
    }
}
