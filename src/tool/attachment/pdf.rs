//! The text of a PDF.
//!
//! The extractor panics on what it does not understand, and recurses without end on a document that
//! contains itself. So it runs on a thread of its own, and sees only pages that are known to end.

use std::{panic, sync::Once, thread};

use pdf_extract::{Dictionary, Document, Object, ObjectId, PlainTextOutput, content::Content};

const THREAD: &str = "petasos-pdf";
const STACK_BYTES: usize = 16 << 20;
/// Of the page tree, and of forms inside forms.
const MAX_DEPTH: usize = 32;
const MAX_FORMS_PER_PAGE: usize = 100_000;
const DAMAGED: &str = "the PDF is damaged";

pub fn text(content: &[u8]) -> Result<String, String> {
    keep_its_panics_quiet();
    thread::scope(|scope| {
        let reader = thread::Builder::new().name(THREAD.into()).stack_size(STACK_BYTES);
        let reading =
            reader.spawn_scoped(scope, || read(content)).map_err(|why| why.to_string())?;
        reading.join().unwrap_or_else(|_| Err(DAMAGED.into()))
    })
}

/// Every other thread's panics still go to the hook that was there.
fn keep_its_panics_quiet() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if thread::current().name() != Some(THREAD) {
                usual(info);
            }
        }));
    });
}

fn read(content: &[u8]) -> Result<String, String> {
    let mut document = Document::load_mem(content).map_err(|why| format!("{DAMAGED}: {why}"))?;
    if document.is_encrypted() && document.decrypt("").is_err() {
        return Err("the PDF needs a password".into());
    }
    empty_the_images(&mut document);
    let pages: Vec<_> = (document.get_pages().into_iter())
        .map(|(number, id)| (number, page_text(&document, number, id)))
        .collect();
    if pages.iter().all(|(_, text)| text.is_none()) {
        return Err(DAMAGED.into());
    }
    if pages.iter().flat_map(|(_, text)| text).all(|text| text.trim().is_empty()) {
        return Err("the PDF holds no text; if it is a scan, attach its pages as images".into());
    }
    let shown = |(number, text): (u32, Option<String>)| {
        text.map_or_else(
            || format!("[Page {number} could not be read.]"),
            |text| text.trim().into(),
        )
    };
    Ok(pages.into_iter().map(shown).collect::<Vec<_>>().join("\n\n"))
}

/// The extractor would read their pixels as drawing commands.
fn empty_the_images(document: &mut Document) {
    for stream in document.objects.values_mut().filter_map(|object| object.as_stream_mut().ok()) {
        if stream.dict.get(b"Subtype").and_then(Object::as_name).is_ok_and(|kind| kind == b"Image")
        {
            stream.set_plain_content(Vec::new());
        }
    }
}

fn page_text(document: &Document, number: u32, id: ObjectId) -> Option<String> {
    if !ends(document, id) {
        return None;
    }
    let laid_out = panic::catch_unwind(panic::AssertUnwindSafe(|| {
        let mut text = String::new();
        let read =
            pdf_extract::output_doc_page(document, &mut PlainTextOutput::new(&mut text), number);
        read.ok().map(|()| text)
    }));
    // The plainer reader loses some spacing, but knows more fonts.
    laid_out.ok().flatten().or_else(|| document.extract_text(&[number]).ok())
}

/// Whether the page's ancestors, and the forms that it draws, come to an end.
fn ends(document: &Document, id: ObjectId) -> bool {
    let line = std::iter::successors(document.get_dictionary(id).ok(), |node| {
        dictionary(document, node, b"Parent")
    });
    let line: Vec<_> = line.take(MAX_DEPTH).collect();
    let resources = line.iter().find_map(|node| dictionary(document, node, b"Resources"));
    let content = document.get_page_content(id).unwrap_or_default();
    let mut waiting = vec![(content, resources, 0)];
    let mut forms = 0;
    while let Some((content, resources, depth)) = waiting.pop() {
        let Some(named) = resources.and_then(|all| dictionary(document, all, b"XObject")) else {
            continue;
        };
        let operations =
            Content::decode(&content).map(|content| content.operations).unwrap_or_default();
        let drawn =
            operations.iter().filter(|operation| operation.operator == "Do").filter_map(|draw| {
                named
                    .get_deref(draw.operands.first()?.as_name().ok()?, document)
                    .ok()?
                    .as_stream()
                    .ok()
            });
        for form in drawn {
            forms += 1;
            if depth >= MAX_DEPTH || forms > MAX_FORMS_PER_PAGE {
                return false;
            }
            let content = form.decompressed_content().unwrap_or_else(|_| form.content.clone());
            waiting.push((
                content,
                dictionary(document, &form.dict, b"Resources").or(resources),
                depth + 1,
            ));
        }
    }
    line.len() < MAX_DEPTH
}

fn dictionary<'d>(
    document: &'d Document,
    owner: &'d Dictionary,
    key: &[u8],
) -> Option<&'d Dictionary> {
    owner.get_deref(key, document).ok()?.as_dict().ok()
}
