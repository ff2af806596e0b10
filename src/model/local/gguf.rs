//! Reads a GGUF file's settings and tensors, and says by name what is missing or wrong.

use std::{fs::File, io::BufReader, path::Path};

use candle_core::{
    Device, Error, Result,
    quantized::{
        QTensor,
        gguf_file::{Content, Value},
    },
};

pub struct Gguf {
    content: Content,
    file: File,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let content = Content::read(&mut BufReader::new(&file)).map_err(|cause| {
            Error::Msg(format!(
                "it is not a GGUF file, is damaged, or has a quantisation that is not supported ({})",
                first_line(&cause)
            ))
        })?;
        Ok(Self { content, file })
    }

    /// A setting that the file must have, read by `read`.
    pub fn required<'a, T>(&'a self, key: &str, read: fn(&'a Value) -> Option<T>) -> Result<T> {
        self.optional(key, read).ok_or_else(|| Error::Msg(format!("it has no valid `{key}`")))
    }

    pub fn optional<'a, T>(&'a self, key: &str, read: fn(&'a Value) -> Option<T>) -> Option<T> {
        self.content.metadata.get(key).and_then(read)
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.content.tensor_infos.contains_key(name)
    }

    pub fn tensor(&self, name: &str) -> Result<QTensor> {
        self.content.tensor(&mut &self.file, name, &Device::Cpu).map_err(|cause| {
            Error::Msg(format!("it is damaged or incomplete at `{name}` ({})", first_line(&cause)))
        })
    }
}

pub fn text(value: &Value) -> Option<&str> {
    value.to_string().ok().map(String::as_str)
}

pub fn texts(value: &Value) -> Option<Vec<&str>> {
    value.to_vec().ok()?.iter().map(text).collect()
}

pub fn integers(value: &Value) -> Option<Vec<i32>> {
    value.to_vec().ok()?.iter().map(|item| item.to_i32().ok()).collect()
}

pub fn id(value: &Value) -> Option<u32> {
    value.to_u64().ok()?.try_into().ok()
}

/// A size, which is never zero.
pub fn size(value: &Value) -> Option<usize> {
    id(value).filter(|size| *size > 0).map(|size| size as usize)
}

pub fn real(value: &Value) -> Option<f32> {
    value.to_f32().ok()
}

pub fn flag(value: &Value) -> Option<bool> {
    value.to_bool().ok()
}

/// Without the backtrace that candle adds when `RUST_BACKTRACE` is set.
pub fn first_line(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
