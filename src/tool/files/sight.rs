//! How much of a file's current content an agent has seen.
//!
//! A whole file is the resource `file:PATH`. A stretch of its text is `file:PATH//FROM..TO`, in
//! bytes, with no `TO` if it reaches the end. No resolved path holds `//`.

use std::ops::Range;

use crate::types::{Seen, Sighting};

#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    Never,
    /// Only content that the file no longer has.
    Stale,
    Part,
    Whole,
}

impl Sight {
    /// What `seen` holds of the version that `now` names. Pages add up, in any order.
    pub fn of(now: &Sighting, seen: &Seen) -> Self {
        let whole = seen.get(&now.resource);
        if whole == Some(&now.version) {
            return Self::Whole;
        }
        let prefix = format!("{}//", now.resource);
        let parts: Vec<_> = (seen.range(prefix.clone()..))
            .map_while(|(resource, version)| Some((resource.strip_prefix(&prefix)?, version)))
            .collect();
        let current = parts.iter().filter(|(_, version)| **version == now.version);
        let mut stretches: Vec<_> = current.filter_map(|(stretch, _)| bounds(stretch)).collect();
        if stretches.is_empty() {
            return if whole.is_none() && parts.is_empty() { Self::Never } else { Self::Stale };
        }
        stretches.sort_unstable();
        let extend =
            |end, &(from, to): &(usize, usize)| if from <= end { to.max(end) } else { end };
        if stretches.iter().fold(0, extend) == usize::MAX { Self::Whole } else { Self::Part }
    }
}

/// Narrows the sighting of a whole file to the bytes `shown` of a text of `length`.
pub fn narrowed(whole: Sighting, shown: Range<usize>, length: usize) -> Sighting {
    let stretch = match shown {
        Range { start: 0, end } if end == length => return whole,
        Range { start, end } if end == length => format!("{start}.."),
        Range { start, end } => format!("{start}..{end}"),
    };
    Sighting { resource: format!("{}//{stretch}", whole.resource), ..whole }
}

/// Narrows the sighting of a whole file to its version, with none of its text.
pub fn unread(whole: Sighting) -> Sighting {
    narrowed(whole, 0..0, usize::MAX)
}

fn bounds(stretch: &str) -> Option<(usize, usize)> {
    let (from, to) = stretch.split_once("..")?;
    Some((from.parse().ok()?, if to.is_empty() { usize::MAX } else { to.parse().ok()? }))
}
