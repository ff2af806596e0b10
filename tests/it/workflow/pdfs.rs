//! PDFs as attachments. Each is written here, object by object.

use super::attachments::attach;

const WORDS: &str = "BT /F 12 Tf 50 700 Td (Rent is due on Friday.) Tj ET";
const SCAN: &str = "q 600 0 0 800 0 0 cm /Scan Do Q";

#[derive(Default)]
struct Pdf<'a> {
    /// What each page draws.
    pages: &'a [&'a str],
    /// What `/Form Do` draws.
    form: &'a str,
    /// Objects from number 20 on. The widgets among them are on the first page.
    fields: &'a [&'a str],
}

impl Pdf<'_> {
    fn file(&self) -> String {
        let stream = |keys, body: &str| {
            format!("<<{keys}/Length {}>>\nstream\n{body}\nendstream", body.len())
        };
        let references =
            |numbers: Vec<usize>| String::from_iter(numbers.iter().map(|it| format!("{it} 0 R ")));
        let pages = references((0..self.pages.len()).map(|at| 9 + 2 * at).collect());
        let widgets = self.fields.iter().zip(20..).filter(|(field, _)| field.contains("/Rect"));
        let widgets = references(widgets.map(|(_, number)| number).collect());
        let letters = "/CIDInit /ProcSet findresource begin 12 dict begin begincmap 1 begincodespacerange \
            <0000> <FFFF> endcodespacerange 1 beginbfrange <0020> <007E> <0020> endbfrange endcmap end end";
        let mut objects = vec![
            "<</Type/Catalog/Pages 2 0 R>>".into(),
            format!("<</Type/Pages/Kids[{pages}]/Count {}>>", self.pages.len()),
            "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>".into(),
            stream("/Subtype/Form/BBox[0 0 600 800]", self.form),
            stream("/Subtype/Image/Width 2/Height 2/ColorSpace/DeviceGray/BitsPerComponent 8", "A~~A"),
            "<</Type/Font/Subtype/Type0/BaseFont/M/Encoding/Identity-H/DescendantFonts[7 0 R]/ToUnicode 8 0 R>>".into(),
            "<</Type/Font/Subtype/CIDFontType2/BaseFont/M/DW 0/W[32 126 600]>>".into(),
            stream("", letters),
        ];
        for (at, page) in self.pages.iter().enumerate() {
            let (content, widgets) = (objects.len() + 2, if at == 0 { &widgets } else { "" });
            objects.push(format!(
                "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents {content} 0 R/Annots[{widgets}]\
                 /Resources<</Font<</F 3 0 R/Ranged 6 0 R>>/XObject<</Form 4 0 R/Scan 5 0 R>>>>>>"
            ));
            objects.push(stream("", page));
        }
        objects.resize(19, "null".into());
        objects.extend(self.fields.iter().map(|field| format!("<</Subtype/Widget{field}>>")));
        let size = objects.len() + 1;
        let (mut file, mut table) =
            ("%PDF-1.4\n".to_owned(), format!("xref\n0 {size}\n0000000000 65535 f \n"));
        for (number, object) in (1..).zip(objects) {
            table += &format!("{:010} 00000 n \n", file.len());
            file += &format!("{number} 0 obj\n{object}\nendobj\n");
        }
        format!(
            "{file}{table}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{}\n%%EOF",
            file.len()
        )
    }
}

fn pdf(page: &str, form: &str) -> String {
    Pdf { pages: &[page], form, ..Pdf::default() }.file()
}

fn text_of(file: String) -> String {
    attach(file).unwrap().task().into()
}

#[test]
fn a_pdf_arrives_as_its_text_even_if_its_index_is_loose_or_wrong() {
    for file in [
        pdf(WORDS, ""),
        pdf("/Form Do", WORDS),
        pdf(&format!("{WORDS} /Missing Do"), ""),
        pdf(WORDS, "").replace(" n \n", " n\n"),
        pdf(WORDS, "").replace("%PDF-1.4\n", "%PDF-1.4\n% This line moves every object.\n"),
    ] {
        assert!(text_of(file).contains("\nRent is due on Friday.\n"));
    }
}

#[test]
fn words_that_are_placed_letter_by_letter_stay_whole() {
    let letters = "Notice period".bytes().map(|letter| format!("<{letter:04X}> Tj 7.2 0 Td "));
    let page = format!("BT /Ranged 12 Tf 50 700 Td {} ET", String::from_iter(letters));
    assert!(text_of(pdf(&page, "")).contains("Notice period"));
}

#[test]
fn a_scanned_page_is_named_even_with_a_stamp_and_a_blank_one_is_not() {
    let stamped = format!("{SCAN} BT /F 8 Tf 50 20 Td (Copy 7) Tj ET");
    let text = text_of(Pdf { pages: &[WORDS, SCAN, "", &stamped], ..Pdf::default() }.file());
    let named = [1, 2, 3, 4].map(|page| text.contains(&format!("[Page {page} is a scan")));
    assert_eq!(named, [false, true, false, true], "{text}");
    assert!(text.contains("Copy 7"), "{text}");
}

#[test]
fn a_forms_values_arrive_whole_and_named() {
    let story = "very ".repeat(90) + "long";
    let fields = [
        "/FT/Btn/Ff 32768/T(Deck)/V/Upper/Kids[21 0 R 22 0 R]",
        "/Parent 20 0 R/AS/Upper/Rect[50 600 60 610]",
        "/Parent 20 0 R/AS/Off/Rect[90 600 100 610]",
        "/FT/Tx/T(f1)/TU(Name)/V<FEFF005A006F00EB>/Rect[50 650 200 665]",
        "/FT/Ch/T(Extras)/V[(Dog)(Bicycle)]/Rect[50 500 200 540]",
        "/FT/Tx/Ff 8192/T(Pin)/V(9471)/Rect[50 450 200 465]",
        "/FT/Tx/T(Loop)/V(Round)/Parent 26 0 R/Rect[50 400 200 415]",
        &format!("/FT/Tx/T(Story)/V({story})/Rect[50 350 200 365]"),
    ];
    let text = text_of(Pdf { pages: &[WORDS], form: "", fields: &fields }.file());
    let values =
        format!("Deck: Upper\nName: Zoë\nExtras: Dog, Bicycle\nLoop: Round\nStory: {story}\n");
    assert!(text.contains(&values) && !text.contains("[x]") && !text.contains("9471"), "{text}");
}

#[test]
fn a_page_whose_drawings_multiply_without_end_is_named_and_the_others_are_read() {
    let drawing = |number: usize| {
        let body = "/Next Do ".repeat(10);
        format!(
            "{number} 0 obj\n<</Subtype/Form/BBox[0 0 9 9]/Length {}\
             /Resources<</XObject<</Next {} 0 R>>>>>>\nstream\n{body}\nendstream\nendobj\n",
            body.len(),
            number + 1
        )
    };
    // The index is then wrong, and so the reader looks for the objects.
    let file = Pdf { pages: &[WORDS, "/Form Do"], ..Pdf::default() }.file();
    let drawings = format!("%PDF-1.4\n{}", String::from_iter((30..45).map(drawing)));
    let text = text_of(file.replace("/Form 4 0", "/Form 30 0").replace("%PDF-1.4\n", &drawings));
    assert!(
        text.contains("Rent is due on Friday.\n\n[Page 2 draws too much to be read.]"),
        "{text}"
    );
}

#[test]
fn a_damaged_or_wholly_scanned_pdf_is_an_error_and_not_a_crash() {
    for (file, says) in [
        (pdf(WORDS, "")[..40].to_owned(), "damaged"),
        (
            pdf(WORDS, "").replace("/Kids[9 0 R", "/Kids[2 0 R").replace("/Page/", "/Gone/"),
            "the PDF",
        ),
        (pdf(WORDS, "").replace("/Kids[9 0 R", "/Kids[2 0 R"), "repeats itself"),
        // The reader overflows its stack.
        (
            pdf(WORDS, "").replace("/Count", &format!("/Deep{}", "[".repeat(1 << 20))),
            "its reader ended",
        ),
        (pdf("/Form Do", "/Form Do"), "holds no text"),
        (pdf(SCAN, ""), "holds no text"),
    ] {
        let error = attach(file).unwrap_err();
        assert!(error.contains(says), "{error}");
    }
}
