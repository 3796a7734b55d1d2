// SPDX-License-Identifier: GPL-2.0

//! The rules of nftables, from the JSON that `nft -j list ruleset` prints. libnftables-json(5)
//! describes it.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub struct Ruleset {
    pub chains: Vec<Chain>,
    rules: Vec<Rule>,
    sets: Vec<Set>,
}

#[derive(Deserialize, PartialEq)]
pub struct Table {
    pub family: String,
    #[serde(rename = "table")]
    pub name: String,
}

#[derive(Deserialize)]
pub struct Chain {
    #[serde(flatten)]
    pub table: Table,
    pub name: String,
    /// `None` for a chain that packets reach only by a jump.
    pub hook: Option<String>,
    pub policy: Option<String>,
}

#[derive(Deserialize)]
pub struct Rule {
    #[serde(flatten)]
    table: Table,
    chain: String,
    /// Each is an object with one key, which is its kind.
    #[serde(rename = "expr")]
    statements: Vec<Value>,
}

#[derive(Deserialize)]
struct Set {
    #[serde(flatten)]
    table: Table,
    name: String,
    #[serde(default, rename = "elem")]
    elements: Value,
}

#[derive(Deserialize)]
struct Listing {
    nftables: Vec<Object>,
}

/// It has one of these keys, or another that is of no interest.
#[derive(Deserialize)]
struct Object {
    chain: Option<Chain>,
    rule: Option<Rule>,
    set: Option<Set>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Accept,
    /// With or without telling the sender.
    Drop,
}

impl Verdict {
    fn of(statement: &Value) -> Option<Self> {
        let has = |key| statement.get(key).is_some();
        if has("accept") {
            Some(Self::Accept)
        } else if has("drop") || has("reject") || statement["xt"]["name"] == "REJECT" {
            Some(Self::Drop)
        } else {
            None
        }
    }
}

impl Ruleset {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let listing: Listing = serde_json::from_slice(json)?;
        let mut ruleset = Self::default();
        for object in listing.nftables {
            ruleset.chains.extend(object.chain);
            ruleset.rules.extend(object.rule);
            ruleset.sets.extend(object.set);
        }
        Ok(ruleset)
    }

    pub fn rules_of<'a>(&'a self, chain: &'a Chain) -> impl Iterator<Item = &'a Rule> {
        let is_its = |rule: &&Rule| rule.table == chain.table && rule.chain == chain.name;
        self.rules.iter().filter(is_its)
    }

    /// What the rule does with a UDP packet to `port`, if it names that port.
    pub fn verdict_for_port(&self, rule: &Rule, port: u16) -> Option<Verdict> {
        let is_tcp = |statement: &Value| statement["match"]["right"] == "tcp";
        if rule.statements.iter().any(is_tcp) {
            return None;
        }
        for statement in &rule.statements {
            let test = &statement["match"];
            if is_udp_destination(&test["left"]) {
                let is_listed = self.includes(&rule.table, &test["right"], port);
                let is_negated = test["op"] == "!=";
                if is_listed != is_negated {
                    return rule.verdict();
                }
            }
            let map = &statement["vmap"];
            if is_udp_destination(&map["key"]) {
                // Each entry is a pair of ports and a verdict.
                for entry in map["data"]["set"].as_array()? {
                    if self.includes(&rule.table, &entry[0], port) {
                        return Verdict::of(&entry[1]);
                    }
                }
            }
        }
        None
    }

    /// `ports` is a number, a range, a set of those, or the name of a set of `table`.
    fn includes(&self, table: &Table, ports: &Value, port: u16) -> bool {
        let port_number = u64::from(port);
        match ports {
            Value::Number(number) => number.as_u64() == Some(port_number),
            Value::Array(items) => items.iter().any(|item| self.includes(table, item, port)),
            Value::String(name) => {
                let is_named =
                    |set: &&Set| set.table == *table && format!("@{}", set.name) == *name;
                let set = self.sets.iter().find(is_named);
                set.is_some_and(|set| self.includes(table, &set.elements, port))
            }
            Value::Object(object) => match object.get("range") {
                Some(range) => {
                    let first = range[0].as_u64().unwrap_or(u64::MAX);
                    let last = range[1].as_u64().unwrap_or(0);
                    (first..=last).contains(&port_number)
                }
                None => self.includes(table, &ports["set"], port),
            },
            _ => false,
        }
    }
}

impl Rule {
    pub fn verdict(&self) -> Option<Verdict> {
        self.statements.iter().find_map(Verdict::of)
    }

    /// Whether it applies its verdict to every packet.
    pub fn is_unconditional(&self) -> bool {
        self.statements.iter().all(|statement| {
            let only_records = statement.get("counter").is_some() || statement.get("log").is_some();
            only_records || Verdict::of(statement).is_some()
        })
    }

    /// Whether it may test UDP ports with an extension of iptables, whose arguments the JSON lacks.
    pub fn hides_ports(&self) -> bool {
        self.statements.iter().any(|statement| {
            // Before version 1.0.6, nft does not even name the extension.
            let Some(extension) = statement.get("xt") else {
                return false;
            };
            extension.is_null() || extension["name"] == "udp" || extension["name"] == "multiport"
        })
    }
}

/// "th" is the header of any transport.
fn is_udp_destination(expression: &Value) -> bool {
    let payload = &expression["payload"];
    payload["field"] == "dport" && (payload["protocol"] == "udp" || payload["protocol"] == "th")
}
