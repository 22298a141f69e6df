//! GRANT_PRIVILEGE and SET_BACKEND: each rule alone, and then all of them together.

use std::collections::{BTreeMap, HashMap, HashSet};

use ssc_proto::spec::MAX_VIFS;
use ssc_proto::{Right, Rights};

use crate::declarations::Scope;
use crate::graph::{self, Edge};
use crate::report::{Report, shown};
use crate::spelling::{Vocabulary, nearest};
use crate::syntax::{Argument, Rule, Verb, Word};
use crate::{Backend, Device, Grant, Kind, Location, Span};

const RIGHTS: Vocabulary<Right> = Vocabulary {
    noun: "right",
    words: &[
        ("KERN_MEM", Right::KernMem),
        ("USER_MEM", Right::UserMem),
        ("vCPU", Right::Vcpu),
        ("MONITOR", Right::Monitor),
        ("WRITE", Right::Write),
        ("DEVICE", Right::Device),
        ("CHECKPOINT", Right::Checkpoint),
    ],
};
const KINDS: Vocabulary<Kind> = Vocabulary {
    noun: "device type",
    words: &[("STORAGE", Kind::Storage), ("NETWORK", Kind::Network)],
};
const LOCATIONS: Vocabulary<Location> = Vocabulary {
    noun: "location",
    words: &[("MUST_COLOCATE", Location::Must), ("MAY_COLOCATE", Location::May)],
};

#[derive(Default)]
pub struct Rules {
    pub grants: Vec<Grant>,
    pub backends: Vec<Backend>,
    grant_of: HashMap<Edge, usize>,
    /// A VM has a bounded number of devices, so these lists are short.
    claims_on: HashMap<usize, Vec<Claim>>,
    /// Every rule between two known VMs, even one with a slip, so that one run finds cycles too.
    edges: BTreeMap<Edge, Vec<Span>>,
}

/// A backend whose location may have been misspelt.
#[derive(Clone, Copy)]
struct Claim {
    sd: usize,
    kind: Kind,
    device: Option<Device>,
    location: Option<Location>,
    span: Span,
}

pub fn read<'a>(written: &[Rule<'a>], scope: &mut Scope<'a>, report: &mut Report) -> Rules {
    let mut rules = Rules::default();
    for rule in written {
        if !is_well_formed(rule, report) {
            continue;
        }
        let edge = ends(rule, scope, report);
        if let Some(edge) = edge {
            rules.edges.entry(edge).or_default().push(rule.span);
        }
        match rule.verb {
            Verb::Grant => rules.grant(rule, edge, report),
            Verb::Backend => rules.backend(rule, edge, scope, report),
        }
    }
    let in_cycles = rules.refuse_cycles(scope, report);
    rules.refuse_watched_services(&in_cycles, scope, report);
    rules
}

fn is_well_formed(rule: &Rule, report: &mut Report) -> bool {
    let count = rule.arguments.len();
    let text = match (rule.verb, &rule.arguments[..]) {
        (Verb::Grant, [_, _, _, ..]) => return true,
        (Verb::Grant, _) => "GRANT_PRIVILEGE needs two VMs and at least one right".into(),
        (Verb::Backend, [_, _, third, fourth])
            if LOCATIONS.exact(third.word.value).is_some()
                && KINDS.exact(fourth.word.value).is_some() =>
        {
            "the device type comes before the location".into()
        }
        (Verb::Backend, [_, _, _, _]) => return true,
        (Verb::Backend, [_, _, third]) if KINDS.exact(third.word.value).is_some() => {
            "SET_BACKEND needs a location as its fourth argument".into()
        }
        (Verb::Backend, _) => format!("SET_BACKEND takes 4 arguments, not {count}"),
    };
    report.add(rule.span, text, rule.verb.usage());
    false
}

fn ends<'a>(rule: &Rule<'a>, scope: &mut Scope<'a>, report: &mut Report) -> Option<Edge> {
    for (index, Argument { word, selector }) in rule.arguments.iter().enumerate() {
        if let Some(selector) = selector.filter(|_| (rule.verb, index) != (Verb::Backend, 1)) {
            let text = "only the second argument of SET_BACKEND can name a device";
            report.add(selector.span, text, format!("write just `{}`", shown(word.value)));
        }
    }
    let [sd, vm] = [0, 1].map(|index| scope.find(rule.arguments[index].word, report));
    let (sd, vm) = (sd?, vm?);
    if sd == vm {
        let what = match rule.verb {
            Verb::Grant => "hold rights over itself",
            Verb::Backend => "be the backend of itself",
        };
        let text = format!("VM `{}` cannot {what}", scope.variable(vm));
        let help = "name the service domain first, and then the VM that it serves or watches";
        report.add(rule.arguments[1].word.span, text, help);
        return None;
    }
    Some((sd, vm))
}

impl Rules {
    fn grant(&mut self, rule: &Rule, edge: Option<Edge>, report: &mut Report) {
        let rights = rule.arguments[2..].iter().filter_map(|right| RIGHTS.read(right.word, report));
        let rights = Rights::from(rights.collect::<Vec<_>>());
        let Some((sd, vm)) = edge else { return };
        let index = *self.grant_of.entry((sd, vm)).or_insert(self.grants.len());
        match self.grants.get_mut(index) {
            Some(grant) => grant.rights = grant.rights.with(rights),
            None => self.grants.push(Grant { sd, vm, rights, span: rule.span }),
        }
    }

    fn backend(&mut self, rule: &Rule, edge: Option<Edge>, scope: &Scope, report: &mut Report) {
        let kind = KINDS.read(rule.arguments[2].word, report);
        let location = LOCATIONS.read(rule.arguments[3].word, report);
        let device = match rule.arguments[1].selector.map(|word| device(word, kind, report)) {
            Some(None) => return,
            device => device.flatten(),
        };
        let (Some((sd, vm)), Some(kind)) = (edge, kind) else { return };
        let claim = Claim { sd, kind, device, location, span: rule.span };
        let claims = self.claims_on.entry(vm).or_default();
        if let Some(first) = claims.iter().find(|first| first.contradicts(&claim)) {
            refuse_contradiction(first, &claim, vm, scope, report);
        } else if !claims.iter().any(|first| (first.kind, first.device) == (kind, device)) {
            claims.push(claim);
            if let Some(location) = location {
                self.backends.push(Backend { sd, vm, kind, device, location, span: rule.span });
            }
        }
    }

    /// Returns the edges of the cycles reported.
    fn refuse_cycles(&self, scope: &Scope, report: &mut Report) -> HashSet<Edge> {
        let mut reported = HashSet::new();
        for cycle in graph::cycles(scope.count(), self.edges.keys().copied()) {
            let mut path = scope.variable(cycle[0].0);
            let mut spans = Vec::new();
            for edge in cycle {
                path += &format!(" -> {}", scope.variable(edge.1));
                spans.extend(&self.edges[&edge]);
                reported.insert(edge);
            }
            let mut seen = HashSet::new();
            let lines = spans.iter().map(|span| report.source.line(*span));
            let lines: Vec<_> = lines
                .filter(|line| seen.insert(*line))
                .map(|line| format!("line {line}"))
                .collect();
            report.add(
                spans.into_iter().max().unwrap_or_default(),
                format!("the rules form a cycle: {path} ({})", lines.join(", ")),
                "a VM starts after all that serve or watch it: remove or reverse one of \
                 these steps",
            );
        }
        reported
    }

    fn refuse_watched_services(&self, skip: &HashSet<Edge>, scope: &Scope, report: &mut Report) {
        let providing = self.edges.iter().filter(|(edge, _)| !skip.contains(edge));
        let provides_at: HashMap<_, _> =
            providing.rev().map(|((sd, _), at)| (*sd, at[0])).collect();
        for grant in self.grants.iter().filter(|grant| !skip.contains(&(grant.sd, grant.vm))) {
            if let Some(span) = provides_at.get(&grant.vm) {
                let (sd, vm) = (scope.variable(grant.sd), scope.variable(grant.vm));
                let line = report.source.line(*span);
                let text = format!(
                    "`{sd}` cannot hold rights over `{vm}`, which line {line} makes a \
                     service domain"
                );
                let help = "grant rights only over a VM that is no backend and holds none itself";
                report.add(grant.span, text, help);
            }
        }
    }
}

impl Claim {
    fn contradicts(&self, other: &Self) -> bool {
        let is_shared = match (self.device, other.device) {
            (Some(Device::Disk(one)), Some(Device::Disk(other))) => one.overlaps(other),
            _ => (self.kind, self.device) == (other.kind, other.device),
        };
        let moves = self.location.zip(other.location).is_some_and(|(one, other)| one != other);
        is_shared && (self.sd != other.sd || moves)
    }
}

fn refuse_contradiction(
    first: &Claim,
    second: &Claim,
    vm: usize,
    scope: &Scope,
    report: &mut Report,
) {
    let vm = scope.variable(vm);
    let [one, other] = [first, second].map(|claim| scope.variable(claim.sd));
    let [line, next] = [first, second].map(|claim| report.source.line(claim.span));
    let device = match second.device {
        Some(device) => format!("`{vm}.{device}`"),
        None => format!("the {} of `{vm}`", second.kind),
    };
    if first.sd == second.sd {
        let text = format!("line {line} and line {next} give two locations for {device}");
        return report.add(second.span, text, "keep either MUST_COLOCATE or MAY_COLOCATE");
    }
    let text =
        format!("two backends for {device}: `{one}` on line {line} and `{other}` on line {next}");
    let example = if second.kind == Kind::Storage { "xvdb" } else { "vif1" };
    let mut help = format!("to use both, chain them: make `{other}` the backend of `{one}`");
    if second.device.is_none() {
        help += &format!(". Or give each its own device, as in `{vm}.{example}`");
    }
    report.add(second.span, text, help);
}

fn device(selector: Word, kind: Option<Kind>, report: &mut Report) -> Option<Device> {
    let text = selector.value.to_ascii_lowercase();
    let device = match text.strip_prefix("vif") {
        Some(index) => index.parse().ok().filter(|index| *index < MAX_VIFS).map(Device::Vif),
        None => text.parse().ok().map(Device::Disk),
    };
    let Some(device) = device else {
        let all = format!(
            "an interface is vif0 to vif{}, and a disk is xvda to xvdp, whole or with a partition",
            MAX_VIFS - 1
        );
        let help = match meant_device(&text) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => all,
        };
        report.add(selector.span, format!("unknown device `{}`", shown(selector.value)), help);
        return None;
    };
    if let Some(kind) = kind.filter(|kind| *kind != device.kind()) {
        let text = format!("`{device}` is a {} device, but the rule is for {kind}", device.kind());
        let help = format!("write {}, or name a {kind} device", device.kind());
        report.add(selector.span, text, help);
        return None;
    }
    Some(device)
}

/// Keeps the last character, which says which device, and mends what is before it.
fn meant_device(text: &str) -> Option<String> {
    let (at, last) = text.char_indices().next_back()?;
    let stem = match &text[..at] {
        "eth" | "net" => "vif",
        "sd" | "hd" => "xvd",
        "vif" | "xvd" => return None,
        stem if stem.ends_with(|c: char| c.is_ascii_digit()) => return None,
        stem => nearest(stem, ["vif", "xvd"])?,
    };
    let exists = match stem {
        "vif" => last.to_digit(10).is_some_and(|index| (index as usize) < MAX_VIFS),
        _ => matches!(last, 'a'..='p'),
    };
    exists.then(|| format!("{stem}{last}"))
}
