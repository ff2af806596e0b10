//! Counting what a PDF's page draws through form XObjects.
//!
//! The reader follows every path through forms that draw each other, so a few kilobytes could keep
//! it busy for years, on a thread that nothing can stop. The forms of an encrypted
//! file cannot be read from here, and count as empty.

use std::{collections::HashMap, rc::Rc};

use pdf_oxide::{
    PdfDocument,
    content::{Operator, parse_content_stream_images_only},
    object::{Object, ObjectRef},
};

/// A chart may draw a form for each of its points.
const MAX_DRAWS: usize = 500_000;
/// The reader goes no deeper.
const MAX_DEPTH: usize = 100;

struct Walk<'a> {
    document: &'a PdfDocument,
    /// What each form that has been met draws.
    drawn_by: HashMap<ObjectRef, Rc<Drawing>>,
    path: Vec<ObjectRef>,
    draws: usize,
}

#[derive(Default)]
struct Drawing {
    names: Vec<String>,
    /// `None` if they are inherited.
    objects: Option<HashMap<String, Object>>,
}

pub fn draws_too_much(document: &PdfDocument, page: usize) -> bool {
    let mut walk = Walk { document, drawn_by: HashMap::new(), path: Vec::new(), draws: 0 };
    let content = || document.get_page_content_data(page).ok();
    let resources =
        document.get_page(page).ok().and_then(|it| it.as_dict()?.get("Resources").cloned());
    let Some(objects) = resources.and_then(|it| walk.objects_in(&it)) else { return false };
    walk.draw(&names_in(content()), &objects);
    walk.draws > MAX_DRAWS
}

impl Walk<'_> {
    fn draw(&mut self, names: &[String], objects: &HashMap<String, Object>) {
        for name in names {
            self.draws += 1;
            if self.draws > MAX_DRAWS {
                return;
            }
            let Some(id) = objects.get(name).and_then(Object::as_reference) else { continue };
            if self.path.len() < MAX_DEPTH && !self.path.contains(&id) {
                let form = self.drawing(id);
                self.path.push(id);
                self.draw(&form.names, form.objects.as_ref().unwrap_or(objects));
                self.path.pop();
            }
        }
    }

    fn drawing(&mut self, id: ObjectRef) -> Rc<Drawing> {
        if !self.drawn_by.contains_key(&id) {
            self.drawn_by.insert(id, Rc::new(self.read_form(id).unwrap_or_default()));
        }
        Rc::clone(&self.drawn_by[&id])
    }

    fn read_form(&self, id: ObjectRef) -> Option<Drawing> {
        let form =
            self.document.is_form_xobject(id).then(|| self.document.load_object(id))?.ok()?;
        let objects =
            form.as_dict()?.get("Resources").map(|it| self.objects_in(it).unwrap_or_default());
        Some(Drawing { names: names_in(form.decode_stream_data().ok()), objects })
    }

    fn objects_in(&self, resources: &Object) -> Option<HashMap<String, Object>> {
        let resources = self.document.resolve_object(resources).ok()?;
        self.document.resolve_object(resources.as_dict()?.get("XObject")?).ok()?.as_dict().cloned()
    }
}

fn names_in(content: Option<Vec<u8>>) -> Vec<String> {
    let operators = content.and_then(|it| parse_content_stream_images_only(&it).ok());
    let name = |operator| if let Operator::Do { name } = operator { Some(name) } else { None };
    operators.into_iter().flatten().filter_map(name).collect()
}
