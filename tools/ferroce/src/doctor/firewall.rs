// SPDX-License-Identifier: GPL-2.0

//! Whether nftables, which iptables, ufw and firewalld also use, seems to drop RoCEv2.
//!
//! Rules are read, not evaluated, so this only ever warns.

use super::finding::{quoted, Finding};
use super::ruleset::{Chain, Rule, Ruleset, Verdict};
use super::system;
use super::udp_port::PORT;
use std::io::ErrorKind;

pub fn check() -> Finding {
    let json = match system::output("nft", &["-j", "list", "ruleset"]) {
        Ok(output) if output.status.success() => output.stdout,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let text = "firewall: nft is not here to list its rules";
            return Finding::unknown(text, "install nftables");
        }
        _ => {
            let text = "firewall: nft cannot list its rules";
            return Finding::unknown(text, "run 'ferroce doctor' as root too");
        }
    };
    match Ruleset::parse(&json) {
        Ok(ruleset) => judge(&ruleset),
        Err(error) => Finding::unknown(
            format!("firewall: nft's list of rules cannot be read: {error}"),
            format!("look for UDP port {PORT} in 'sudo nft list ruleset'"),
        ),
    }
}

fn judge(ruleset: &Ruleset) -> Finding {
    let mut doubt = None;
    for chain in &ruleset.chains {
        if !matches!(chain.table.family.as_str(), "ip" | "ip6" | "inet") {
            continue;
        }
        if verdict_for_port(ruleset, chain) == Some(Verdict::Drop) {
            return drops_port(chain);
        }
        if !drops_by_default(ruleset, chain) || table_accepts_port(ruleset, chain) {
            continue;
        }
        if !table_may_accept_port(ruleset, chain) {
            return drops_port(chain);
        }
        doubt = Some(may_drop_port(chain));
    }
    let text = format!("firewall: nothing in nftables seems to drop UDP port {PORT}");
    doubt.unwrap_or(Finding::ok(text))
}

/// That of the first rule that names the port.
fn verdict_for_port(ruleset: &Ruleset, chain: &Chain) -> Option<Verdict> {
    let mut rules = ruleset.rules_of(chain);
    rules.find_map(|rule| ruleset.verdict_for_port(rule, PORT))
}

fn drops_by_default(ruleset: &Ruleset, chain: &Chain) -> bool {
    if !matches!(chain.hook.as_deref(), Some("input" | "output")) {
        return false;
    }
    let drops_all = |rule: &Rule| rule.is_unconditional() && rule.verdict() == Some(Verdict::Drop);
    chain.policy.as_deref() == Some("drop") || ruleset.rules_of(chain).any(drops_all)
}

/// ufw and firewalld put their users' rules in other chains than the one that drops.
fn chains_beside<'a>(ruleset: &'a Ruleset, chain: &'a Chain) -> impl Iterator<Item = &'a Chain> {
    let is_beside = |other: &&Chain| other.table == chain.table;
    ruleset.chains.iter().filter(is_beside)
}

fn table_accepts_port(ruleset: &Ruleset, chain: &Chain) -> bool {
    let accepts = |chain| verdict_for_port(ruleset, chain) == Some(Verdict::Accept);
    chains_beside(ruleset, chain).any(accepts)
}

fn table_may_accept_port(ruleset: &Ruleset, chain: &Chain) -> bool {
    let mut rules = chains_beside(ruleset, chain).flat_map(|chain| ruleset.rules_of(chain));
    rules.any(|rule| rule.hides_ports() && rule.verdict() == Some(Verdict::Accept))
}

fn drops_port(chain: &Chain) -> Finding {
    let chain = full_name(chain);
    Finding::warning(
        format!("firewall: the chain {chain} seems to drop UDP port {PORT}"),
        format!(
            "sudo nft insert rule {chain} udp dport {PORT} accept  # or allow {PORT}/udp in ufw or \
             firewalld"
        ),
    )
}

fn may_drop_port(chain: &Chain) -> Finding {
    let chain = full_name(chain);
    Finding::unknown(
        format!("firewall: the chain {chain} drops all but some ports, which only iptables shows"),
        format!("see that 'sudo iptables -S' accepts UDP port {PORT}, or allow {PORT}/udp in ufw"),
    )
}

/// As nft's commands take it.
fn full_name(chain: &Chain) -> String {
    let family = &chain.table.family;
    let table = quoted(&chain.table.name);
    format!("{family} {table} {}", quoted(&chain.name))
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::*;
    use serde_json::{json, Value};

    /// These are the rules that the guest's kernel cannot load. Its tests have the others.
    fn level_with(policy: &str, statements: Value) -> Level {
        let listing = json!({"nftables": [
            {"metainfo": {"json_schema_version": 1}},
            {"chain": {"family": "ip", "table": "filter", "name": "INPUT", "hook": "input",
                       "policy": policy}},
            {"rule": {"family": "ip", "table": "filter", "chain": "INPUT", "expr": statements}},
        ]});
        judge(&Ruleset::parse(listing.to_string().as_bytes()).unwrap()).level
    }

    #[test]
    fn rejecting_everything() {
        let reject = json!({"reject": {"type": "icmpx", "expr": "admin-prohibited"}});
        assert_eq!(level_with("accept", json!([reject])), Level::Warning);
        let reject = json!({"xt": {"type": "target", "name": "REJECT"}});
        assert_eq!(level_with("accept", json!([reject])), Level::Warning);
    }

    #[test]
    fn iptables_accepts_ports_that_nft_does_not_show() {
        let accept = |name| json!([{"xt": {"type": "match", "name": name}}, {"accept": null}]);
        assert_eq!(level_with("drop", accept("udp")), Level::Unknown);
        assert_eq!(level_with("drop", accept("tcp")), Level::Warning);
        assert_eq!(level_with("accept", accept("udp")), Level::Ok);
    }
}
