//! Refuses a template whose syntax tree would overflow the stack, before that tree is built.

use minijinja::machinery::{Span, Token};

use super::{Form, engine};

/// Parsing and compiling recurse once for each operator in a chain.
const MAX_CHAIN: usize = 256;
const COST_OF_BRACKET: usize = 7;
const COST_OF_BLOCK: usize = 4;

/// The token at which the syntax tree could grow deep enough to overflow the stack.
pub fn too_deep(source: &str, form: Form) -> Option<Span> {
    // For each open bracket: the depth where it opened, and the deepest reached inside it.
    let mut brackets: Vec<(usize, usize)> = Vec::new();
    // For each open block: the depth outside it.
    let mut blocks: Vec<usize> = Vec::new();
    let (mut depth, mut floor, mut opens_tag) = (0, 0, false);
    for (token, span) in engine::tokens(source, form) {
        match token {
            Token::Ident("if" | "for" | "with" | "filter" | "macro" | "call") if opens_tag => {
                blocks.push(floor);
                floor += COST_OF_BLOCK;
            }
            Token::Ident("elif") if opens_tag => floor += 2,
            Token::Ident("endif" | "endfor" | "endwith" | "endfilter" | "endmacro" | "endcall") => {
                floor = blocks.pop().unwrap_or(0);
            }
            Token::VariableStart | Token::BlockStart => depth = floor,
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                depth += COST_OF_BRACKET;
                brackets.push((depth, depth));
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                let deepest = brackets.pop().map_or(0, |(_, deepest)| deepest);
                depth = depth.max(deepest).saturating_sub(COST_OF_BRACKET - 1);
            }
            Token::Comma => {
                if let Some((opened, deepest)) = brackets.last_mut() {
                    *deepest = depth.max(*deepest);
                    depth = *opened;
                }
            }
            Token::Ident("and" | "or" | "not" | "if" | "is" | "in") => depth += 1,
            Token::Ident(_) | Token::Str(_) | Token::String(_) | Token::Int(_) => {}
            _ => depth += 1,
        }
        opens_tag = matches!(token, Token::BlockStart);
        if depth > MAX_CHAIN {
            return Some(span);
        }
    }
    None
}
