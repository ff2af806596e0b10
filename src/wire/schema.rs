//! Output schemas in the narrow form that providers and the embedded model enforce.

use serde_json::Value;

use super::json::Object;

const NAMED_SUBSCHEMAS: [&str; 3] = ["properties", "$defs", "definitions"];

/// `schema` with the properties that it neither names nor asks for forbidden, so whatever fits it
/// also fits `schema`.
pub fn without_extras(schema: &Value) -> Value {
    let mut schema = schema.clone();
    all(&mut schema, &forbid_extras);
    schema
}

/// Like [`without_extras`], but `None` if an object of free keys remains.
pub fn closed(schema: &Value) -> Option<Value> {
    let mut closed = without_extras(schema);
    all(&mut closed, &is_closed).then_some(closed)
}

/// The fields that OpenAI's two protocols share. Strict mode allows no optional property.
pub fn write_openai_format(format: &mut Object<'_>, schema: &Value) {
    let strict = closed(schema).and_then(|mut it| all(&mut it, &requires_everything).then_some(it));
    format.set("name", "answer").set("strict", strict.is_some());
    format.set("schema", strict.as_ref().unwrap_or(schema));
}

fn forbid_extras(schema: &mut Value) -> bool {
    if let Some(keywords) = schema.as_object_mut().filter(|it| it.contains_key("properties")) {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    true
}

fn is_closed(schema: &mut Value) -> bool {
    match schema.get("properties") {
        Some(_) => schema["additionalProperties"] == false,
        None => schema["type"] != "object",
    }
}

fn requires_everything(schema: &mut Value) -> bool {
    let required = schema.get("required").and_then(Value::as_array).map_or(0, Vec::len);
    schema.get("properties").and_then(Value::as_object).is_none_or(|all| all.len() == required)
}

/// Whether `visit` holds for `schema` and for every schema inside it.
fn all(schema: &mut Value, visit: &dyn Fn(&mut Value) -> bool) -> bool {
    visit(schema)
        && schema.as_object_mut().into_iter().flatten().all(|field| match field {
            (key, Value::Object(named)) if NAMED_SUBSCHEMAS.contains(&key.as_str()) => {
                named.values_mut().all(|inner| all(inner, visit))
            }
            (key, Value::Array(options)) if ["anyOf", "oneOf"].contains(&key.as_str()) => {
                options.iter_mut().all(|inner| all(inner, visit))
            }
            (key, inner) => key != "items" || all(inner, visit),
        })
}
