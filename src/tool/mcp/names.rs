//! Gives a server's tools names that every provider accepts and that no other tool has.
//!
//! A name does not depend on the order in which the server lists its tools.

use crate::{
    types::{digest, legal_tool_name},
    workflow::Definition,
};

/// With `_` and a hash of eight digits, this is as long as a name may be.
const KEPT_CHARS: usize = 55;

pub struct Namer {
    server: String,
    declared: Vec<String>,
    /// The prefixes of other servers that some name of this one could begin with.
    rivals: Vec<String>,
}

impl Namer {
    pub fn new(server: &str, definition: &Definition) -> Self {
        let prefix = |server: &str| legal_tool_name(&format!("{server}__")).into_owned();
        let own = prefix(server);
        let others = definition.mcp_servers.keys().filter(|other| *other != server);
        Self {
            server: server.into(),
            declared: definition.tools.keys().cloned().collect(),
            rivals: others
                .map(|other| prefix(other))
                .filter(|other| other.starts_with(&own))
                .collect(),
        }
    }

    /// A name for each of `tools`, which are distinct.
    pub fn names(&self, tools: &[&str]) -> Vec<String> {
        let wanted: Vec<_> = tools.iter().map(|tool| format!("{}__{tool}", self.server)).collect();
        let legal: Vec<_> = wanted.iter().map(|name| legal_tool_name(name)).collect();
        let name = |(position, tool): (usize, &&str)| {
            let name = &*legal[position];
            let is_changed = name != wanted[position];
            let is_taken = (is_changed && legal.iter().filter(|other| *other == name).count() > 1)
                || self.declared.iter().any(|declared| declared == name)
                || self.rivals.iter().any(|prefix| name.starts_with(prefix));
            if is_taken {
                format!("{name:.KEPT_CHARS$}_{:.8}", digest([self.server.as_str(), tool]))
            } else {
                name.into()
            }
        };
        tools.iter().enumerate().map(name).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::types::is_legal_tool_name;

    #[test]
    fn names_that_would_collide_stay_legal_and_distinct() {
        let (long_a, long_b) = (format!("{}a", "x".repeat(80)), format!("{}b", "x".repeat(80)));
        let tools = ["a_b", "a.b", "a/b", "c.d", "查询", "订单", &long_a, &long_b];
        let names = Namer::new("shop", &Definition::default()).names(&tools);
        assert_eq!((&*names[0], &*names[3]), ("shop__a_b", "shop__c_d"));
        assert!(names.iter().all(|name| is_legal_tool_name(name)));
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), tools.len());
    }
}
