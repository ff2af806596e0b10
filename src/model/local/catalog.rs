//! The models that Petasos can download, each pinned to a revision and to checksums.

pub const DEFAULT: &Published = &MODELS[0];

/// The context window of every published model.
pub const WINDOW: usize = 8192;

/// All sizes share one tokenizer.
pub const TOKENIZER: Asset = Asset {
    name: "tokenizer.json",
    bytes: 2_104_556,
    sha256: "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
};

const MODELS: [Published; 3] = [
    Published {
        name: "smollm2-1.7b",
        repository: "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        revision: "31b70e2e869a7173562077fd711b654946d38674",
        weights: weights(
            3_422_777_952,
            "f55217be716b6a997b97b9d8d7eb6fad02e00858f5010ec24f64603c3a98a0e8",
        ),
        layers: 24,
        width: 2048,
        feed_forward: 8192,
        heads: 32,
        key_heads: 32,
        rope_base: 130_000,
    },
    Published {
        name: "smollm2-360m",
        repository: "HuggingFaceTB/SmolLM2-360M-Instruct",
        revision: "a10cc1512eabd3dde888204e902eca88bddb4951",
        weights: weights(
            723_674_912,
            "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e",
        ),
        layers: 32,
        width: 960,
        feed_forward: 2560,
        heads: 15,
        key_heads: 5,
        rope_base: 100_000,
    },
    Published {
        name: "smollm2-135m",
        repository: "HuggingFaceTB/SmolLM2-135M-Instruct",
        revision: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        weights: weights(
            269_060_552,
            "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
        ),
        layers: 30,
        width: 576,
        feed_forward: 1536,
        heads: 9,
        key_heads: 3,
        rope_base: 100_000,
    },
];

#[derive(PartialEq, Eq, Hash)]
pub struct Published {
    pub name: &'static str,
    pub repository: &'static str,
    pub revision: &'static str,
    pub weights: Asset<'static>,
    pub layers: u32,
    pub width: u32,
    pub feed_forward: u32,
    pub heads: u32,
    pub key_heads: u32,
    pub rope_base: u32,
}

/// One file of a repository.
#[derive(PartialEq, Eq, Hash)]
pub struct Asset<'a> {
    pub name: &'a str,
    pub bytes: u64,
    pub sha256: &'a str,
}

pub fn find(name: &str) -> Option<&'static Published> {
    MODELS.iter().find(|model| model.name.eq_ignore_ascii_case(name))
}

pub fn names() -> String {
    MODELS.map(|model| model.name).join(", ")
}

const fn weights(bytes: u64, sha256: &'static str) -> Asset<'static> {
    Asset { name: "model.safetensors", bytes, sha256 }
}
