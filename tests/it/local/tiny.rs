//! A GGUF file of seeded random weights: a model that loads at once and talks nonsense.
//!
//! It has one token for each byte, and left to itself it writes only small letters.

use std::{collections::BTreeMap, fs::File, path::Path};

use candle_core::{
    Device, Tensor,
    quantized::{
        GgmlDType, QTensor,
        gguf_file::{self, Value},
    },
};

pub const WINDOW: u32 = 2048;

const WIDTH: usize = 64;
const KEY_WIDTH: usize = 32;
const HEAD_WIDTH: usize = 16;
const LAYERS: usize = 2;
/// The 256 bytes, one merged pair, and the two special tokens.
const TOKENS: usize = 259;
const END: usize = TOKENS - 1;

pub struct Tiny {
    architecture: &'static str,
    metadata: BTreeMap<String, Value>,
}

impl Tiny {
    pub fn new(architecture: &'static str) -> Self {
        let shape = [
            ("context_length", Value::U32(WINDOW)),
            ("block_count", Value::U32(LAYERS as u32)),
            ("embedding_length", Value::U32(WIDTH as u32)),
            ("feed_forward_length", Value::U32(WIDTH as u32)),
            ("attention.head_count", Value::U32((WIDTH / HEAD_WIDTH) as u32)),
            ("attention.head_count_kv", Value::U32((KEY_WIDTH / HEAD_WIDTH) as u32)),
            ("attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ];
        let shape = shape.map(|(key, value)| (format!("{architecture}.{key}"), value));
        let tokenizer = tokenizer().map(|(key, value)| (format!("tokenizer.ggml.{key}"), value));
        Self { architecture, metadata: shape.into_iter().chain(tokenizer).collect() }
            .with("general.architecture", architecture)
    }

    pub fn with(mut self, key: &str, text: &str) -> Self {
        self.metadata.insert(key.into(), Value::String(text.into()));
        self
    }

    pub fn save(&self, path: &Path) {
        let mut random = fastrand::Rng::with_seed(1);
        let tensors: Vec<_> = (self.shapes().into_iter())
            .map(|(name, shape)| (weights(&name, &shape, &mut random), name))
            .collect();
        let tensors: Vec<_> =
            tensors.iter().map(|(tensor, name)| (name.as_str(), tensor)).collect();
        let metadata: Vec<_> = self.metadata.iter().map(|(key, it)| (key.as_str(), it)).collect();
        gguf_file::write(&mut File::create(path).unwrap(), &metadata, &tensors).unwrap();
    }

    fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        let mut layer = vec![
            ("attn_norm.weight", vec![WIDTH]),
            ("attn_q.weight", vec![WIDTH, WIDTH]),
            ("attn_k.weight", vec![KEY_WIDTH, WIDTH]),
            ("attn_v.weight", vec![KEY_WIDTH, WIDTH]),
            ("attn_output.weight", vec![WIDTH, WIDTH]),
            ("ffn_norm.weight", vec![WIDTH]),
            ("ffn_gate.weight", vec![WIDTH, WIDTH]),
            ("ffn_up.weight", vec![WIDTH, WIDTH]),
            ("ffn_down.weight", vec![WIDTH, WIDTH]),
        ];
        match self.architecture {
            "qwen2" => layer.extend([
                ("attn_q.bias", vec![WIDTH]),
                ("attn_k.bias", vec![KEY_WIDTH]),
                ("attn_v.bias", vec![KEY_WIDTH]),
            ]),
            "qwen3" => layer.extend([
                ("attn_q_norm.weight", vec![HEAD_WIDTH]),
                ("attn_k_norm.weight", vec![HEAD_WIDTH]),
            ]),
            _ => {}
        }
        let layers = (0..LAYERS).flat_map(|index| {
            layer.iter().map(move |(name, shape)| (format!("blk.{index}.{name}"), shape.clone()))
        });
        let ends = [
            ("token_embd.weight".into(), vec![TOKENS, WIDTH]),
            ("output_norm.weight".into(), vec![WIDTH]),
            ("output.weight".into(), vec![TOKENS, WIDTH]),
        ];
        layers.chain(ends).collect()
    }
}

fn weights(name: &str, shape: &[usize], random: &mut fastrand::Rng) -> QTensor {
    let is_favoured = |token| token == END || (token as u8).is_ascii_lowercase();
    let weight = |index| match name {
        "output.weight" if !is_favoured(index / WIDTH) => 0.0,
        _ if name.contains("norm") => random.f32() + 0.5,
        _ => (random.f32() - 0.5) * 0.8,
    };
    let values = (0..shape.iter().product()).map(weight).collect();
    QTensor::quantize(
        &Tensor::from_vec::<_, f32>(values, shape, &Device::Cpu).unwrap(),
        GgmlDType::F32,
    )
    .unwrap()
}

fn tokenizer() -> [(&'static str, Value); 8] {
    let mut stand_ins = '\u{100}'..;
    let bytes = (0..=u8::MAX).map(|byte| match byte {
        0..=0x20 | 0x7f..=0xa0 | 0xad => stand_ins.next().unwrap().to_string(),
        _ => char::from(byte).to_string(),
    });
    let tokens = bytes.chain(["~~", "<|im_start|>", "<|im_end|>"].map(String::from));
    let kinds = (0..TOKENS).map(|token| Value::I32(if token < END - 1 { 1 } else { 3 }));
    [
        ("model", Value::String("gpt2".into())),
        ("pre", Value::String("qwen2".into())),
        ("tokens", Value::Array(tokens.map(Value::String).collect())),
        ("token_type", Value::Array(kinds.collect())),
        ("merges", Value::Array(vec![Value::String("~ ~".into())])),
        ("bos_token_id", Value::U32(END as u32 - 1)),
        ("eos_token_id", Value::U32(END as u32)),
        ("add_bos_token", Value::Bool(false)),
    ]
}
