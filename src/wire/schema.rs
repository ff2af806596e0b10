//! Output schemas in the narrow form that providers enforce.

use serde_json::Value;

use super::json::Object;

/// `schema` with undeclared properties forbidden, so whatever fits it also fits `schema`.
/// `None` if it has an object of free keys, which that would leave empty.
pub fn closed(schema: &Value) -> Option<Value> {
    let mut closed = schema.clone();
    all(&mut closed, &close).then_some(closed)
}

/// The fields that OpenAI's two protocols share. Strict mode allows no optional property.
pub fn write_openai_format(format: &mut Object<'_>, schema: &Value) {
    let strict = closed(schema).and_then(|mut it| all(&mut it, &requires_everything).then_some(it));
    format.set("name", "answer").set("strict", strict.is_some());
    format.set("schema", strict.as_ref().unwrap_or(schema));
}

fn close(schema: &mut Value) -> bool {
    if schema.get("properties").is_none() {
        return schema["type"] != "object";
    }
    let free_keys = schema["additionalProperties"].is_object();
    schema["additionalProperties"] = false.into();
    !free_keys
}

fn requires_everything(schema: &mut Value) -> bool {
    let required = schema.get("required").and_then(Value::as_array).map_or(0, Vec::len);
    schema.get("properties").and_then(Value::as_object).is_none_or(|all| all.len() == required)
}

/// Whether `visit` holds for `schema` and for every schema inside it.
fn all(schema: &mut Value, visit: &dyn Fn(&mut Value) -> bool) -> bool {
    visit(schema)
        && schema.as_object_mut().into_iter().flatten().all(|field| match field {
            (key, Value::Object(named)) if ["properties", "$defs"].contains(&key.as_str()) => {
                named.values_mut().all(|inner| all(inner, visit))
            }
            (key, Value::Array(options)) if ["anyOf", "oneOf"].contains(&key.as_str()) => {
                options.iter_mut().all(|inner| all(inner, visit))
            }
            (key, inner) => key != "items" || all(inner, visit),
        })
}
