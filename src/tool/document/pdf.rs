//! The text of a PDF, with what was filled into its form. A page that has no text is named.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use pdf_oxide::{PdfDocument, object::Object, optional_content::decode_pdf_text_string};

use super::{pdf_draws::draws_too_much, reader_thread};

const DAMAGED: &str = "the PDF is damaged";
const DRAWS_TOO_MUCH: &str = "draws too much to be read";
/// Of fields inside fields. A damaged file may have a circle of them.
const MAX_DEPTH: usize = 32;
/// With no more characters than this on it, a picture that fills a page is a scan with a stamp.
const STAMP_CHARS: usize = 200;
const PASSWORD_FLAG: i64 = 1 << 13;
const RADIO_FLAG: i64 = 1 << 15;

type Dictionary = HashMap<String, Object>;

struct Page {
    text: String,
    /// What the text leaves out, as the rest of a sentence about the page.
    gap: Option<&'static str>,
}

/// A box of a form, and then the fields above it, from which it inherits.
struct Field<'a> {
    document: &'a PdfDocument,
    levels: Vec<Dictionary>,
}

pub fn text(content: &[u8]) -> Result<String, String> {
    reader_thread::run(DAMAGED, || read(content))
}

fn read(content: &[u8]) -> Result<String, String> {
    let damaged = |why| format!("{DAMAGED}: {why}");
    let document = PdfDocument::from_bytes(content.into()).map_err(damaged)?;
    if !document.is_authenticated() {
        return Err("the PDF needs a password".into());
    }
    if repeats_its_pages(&document) {
        return Err(format!("{DAMAGED}: its list of pages repeats itself"));
    }
    // Each page takes some bytes, whatever count the file claims.
    let count = document.page_count().map_err(damaged)?.min(content.len() / 8);
    let pages: Vec<_> = (0..count).map(|index| page(&document, index)).collect();
    if pages.iter().all(Option::is_none) {
        return Err(DAMAGED.into());
    }
    if pages.iter().flatten().all(|page| page.text.is_empty() && page.gap != Some(DRAWS_TOO_MUCH)) {
        return Err("the PDF holds no text; if it is a scan, attach its pages as images".into());
    }
    let mut parts = Vec::new();
    for (page, number) in pages.into_iter().zip(1..) {
        let unreadable = || Page { text: String::new(), gap: Some("could not be read") };
        let Page { text, gap } = page.unwrap_or_else(unreadable);
        parts.extend(gap.map(|gap| format!("[Page {number} {gap}.]")));
        parts.extend(Some(text).filter(|text| !text.is_empty()));
    }
    Ok(parts.join("\n\n"))
}

/// The reader would follow a circle in the tree of pages until its stack overflowed.
fn repeats_its_pages(document: &PdfDocument) -> bool {
    let root = document.catalog().ok().and_then(|it| it.as_dict()?.get("Pages")?.as_reference());
    let (mut waiting, mut seen) = (Vec::from_iter(root), HashSet::new());
    while let Some(id) = waiting.pop() {
        let node = document.load_object(id).unwrap_or(Object::Null);
        if let Some(kids) = node.as_dict().and_then(|it| it.get("Kids")?.as_array()) {
            if !seen.insert(id) {
                return true;
            }
            waiting.extend(kids.iter().filter_map(Object::as_reference));
        }
    }
    false
}

fn page(document: &PdfDocument, index: usize) -> Option<Page> {
    if draws_too_much(document, index) {
        return Some(Page { text: String::new(), gap: Some(DRAWS_TOO_MUCH) });
    }
    let fields = fields(document, index);
    let mut text = document.extract_text(index).ok()?.trim().to_owned();
    // The reader ticks every button of a group of which one is chosen.
    if fields.iter().any(|field| field.has_flag(RADIO_FLAG)) {
        text = text.replace("[x]", "");
    }
    let is_scan = text.chars().nth(STAMP_CHARS).is_none() && is_picture(document, index, &text);
    // In its place on the page, a value is cut to its box and has no name.
    let values: IndexSet<_> = fields.iter().filter_map(Field::line).collect();
    if !values.is_empty() {
        text += &format!("\n\n[Filled into the form:]\n{}", Vec::from_iter(values).join("\n"));
    }
    Some(Page { text, gap: is_scan.then_some("is a scan or a picture, whose text was not read") })
}

/// Images are measured where they are drawn and not decoded, as a scanner's codec may be unknown.
fn is_picture(document: &PdfDocument, index: usize, text: &str) -> bool {
    let images = document.page_image_handles(index).unwrap_or_default();
    if text.is_empty() {
        // Letters may also be drawn as outlines.
        return !images.is_empty() || document.extract_paths(index).is_ok_and(|it| it.len() > 1);
    }
    let covered: f32 = images.iter().map(|it| (it.bbox.width * it.bbox.height).abs()).sum();
    let page = document.get_page_media_box(index);
    page.is_ok_and(|(left, low, right, high)| 2.0 * covered > ((right - left) * (high - low)).abs())
}

fn fields(document: &PdfDocument, index: usize) -> Vec<Field<'_>> {
    let parent =
        |field: &Dictionary| document.resolve_object(field.get("Parent")?).ok()?.as_dict().cloned();
    let annotations = document.get_annotations(index).unwrap_or_default().into_iter();
    let boxes = annotations.filter(|it| it.subtype.as_deref() == Some("Widget"));
    let levels = |own| std::iter::successors(own, parent).take(MAX_DEPTH).collect();
    boxes.map(|it| Field { document, levels: levels(it.raw_dict) }).collect()
}

impl Field<'_> {
    /// Its label and its value, if it has one.
    fn line(&self) -> Option<String> {
        let value = match self.get("V").filter(|_| !self.has_flag(PASSWORD_FLAG))? {
            Object::Array(chosen) => Vec::from_iter(chosen.iter().filter_map(shown)).join(", "),
            value => shown(&value)?,
        };
        let label = ["TU", "T"].into_iter().find_map(|key| shown(&self.get(key)?));
        Some(format!("{}: {value}", label.unwrap_or_default()))
    }

    fn has_flag(&self, flag: i64) -> bool {
        self.get("Ff").and_then(|it| it.as_integer()).is_some_and(|flags| flags & flag != 0)
    }

    fn get(&self, key: &str) -> Option<Object> {
        self.document.resolve_object(self.levels.iter().find_map(|level| level.get(key))?).ok()
    }
}

fn shown(value: &Object) -> Option<String> {
    let text = value.as_name().map(String::from);
    let text = text.or_else(|| value.as_string().map(decode_pdf_text_string))?;
    Some(text.trim().replace("\r\n", "\n").replace('\r', "\n")).filter(|text| !text.is_empty())
}
