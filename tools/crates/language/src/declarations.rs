//! The VMs that a program declares, and their properties.

use std::collections::HashMap;

use ssc_proto::Name;

use crate::report::{Report, shown};
use crate::spelling::{Vocabulary, nearest};
use crate::syntax::{Setting, Syntax, Word};
use crate::{Located, Span, Vm};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Property {
    Name,
    Image,
    Config,
}

const PROPERTIES: Vocabulary<Property> = Vocabulary {
    noun: "property",
    words: &[("name", Property::Name), ("image", Property::Image), ("config", Property::Config)],
};

/// Each search for a near miss reads every variable, so a program is allowed only so many pairs of
/// characters. That is about a hundred searches among 10,000 VMs.
const SEARCH_BUDGET: usize = 200_000_000;
/// What it costs to take up a word at all, in characters.
const WORD_OVERHEAD: usize = 8;

#[derive(Clone, Copy, Default)]
struct Slot<'a> {
    set_at: Option<Span>,
    value: Option<Word<'a>>,
    /// A setting that was refused seems to have been meant for this slot.
    is_attempted: bool,
}

struct Declared<'a> {
    variable: Word<'a>,
    slots: [Slot<'a>; 3],
}

pub struct Scope<'a> {
    syntax: &'a Syntax<'a>,
    vms: Vec<Declared<'a>>,
    by_variable: HashMap<&'a str, usize>,
    by_lower_case: HashMap<String, usize>,
    /// The unknown variables met so far, and the VM that each may stand for.
    guesses: HashMap<&'a str, Option<usize>>,
    characters: usize,
    budget: usize,
}

impl<'a> Scope<'a> {
    pub fn new(syntax: &'a Syntax<'a>, report: &mut Report) -> Self {
        let mut vms: Vec<Declared> = Vec::new();
        let (mut by_variable, mut by_lower_case) = (HashMap::new(), HashMap::new());
        for &variable in &syntax.declarations {
            let index = *by_variable.entry(variable.value).or_insert(vms.len());
            if let Some(first) = vms.get(index) {
                let (name, line) = (shown(variable.value), report.source.line(first.variable.span));
                let text = format!("VM `{name}` is declared twice, first on line {line}");
                report.add(variable.span, text, "remove one, or give this VM another variable");
            } else {
                by_lower_case.entry(variable.value.to_lowercase()).or_insert(index);
                vms.push(Declared { variable, slots: Default::default() });
            }
        }
        let characters = vms.iter().map(|vm| vm.variable.value.len() + WORD_OVERHEAD).sum();
        let (guesses, budget) = (HashMap::new(), SEARCH_BUDGET);
        Self { syntax, vms, by_variable, by_lower_case, guesses, characters, budget }
    }

    pub fn count(&self) -> usize {
        self.vms.len()
    }

    pub fn variable(&self, vm: usize) -> String {
        shown(self.vms[vm].variable.value)
    }

    /// A slip is reported wherever it is made, but a missing declaration only once.
    pub fn find(&mut self, variable: Word<'a>, report: &mut Report) -> Option<usize> {
        let found = self.by_variable.get(variable.value).copied();
        if found.is_some() || self.syntax.is_in_doubt(variable.value) {
            return found;
        }
        let known = self.guesses.get(variable.value).copied();
        let guess = known.unwrap_or_else(|| self.guess(variable.value));
        self.guesses.insert(variable.value, guess);
        let unknown = shown(variable.value);
        let help = match guess.map(|vm| self.variable(vm)) {
            Some(meant) if meant.to_lowercase() == unknown.to_lowercase() => {
                format!("did you mean `{meant}`? Variables are case-sensitive")
            }
            Some(meant) => format!("did you mean `{meant}`?"),
            None if known.is_some() => return None,
            None => format!("declare it with `VM {unknown};`"),
        };
        report.add(variable.span, format!("unknown VM `{unknown}`"), help);
        None
    }

    fn guess(&mut self, unknown: &str) -> Option<usize> {
        if let Some(vm) = self.by_lower_case.get(&unknown.to_lowercase()) {
            return Some(*vm);
        }
        if self.budget == 0 {
            return None;
        }
        let cost = self.characters.saturating_mul(unknown.len() + WORD_OVERHEAD);
        self.budget = self.budget.saturating_sub(cost);
        nearest(unknown, self.vms.iter().map(|vm| vm.variable.value)).map(|v| self.by_variable[v])
    }

    pub fn apply(&mut self, settings: &[Setting<'a>], report: &mut Report) {
        for Setting { variable, property, value } in settings {
            let value = value.filter(|value| is_usable(*value, report));
            match (self.find(*variable, report), PROPERTIES.read(*property, report)) {
                (Some(vm), Some(known)) => {
                    let slot = &mut self.vms[vm].slots[known as usize];
                    let span = variable.span.to(property.span);
                    if let Some(first) = slot.set_at {
                        let (vm, line) = (shown(variable.value), report.source.line(first));
                        let text =
                            format!("`{vm}.{}` is set twice, first on line {line}", property.value);
                        report.add(span, text, "remove one of the two");
                    } else {
                        *slot = Slot { set_at: Some(span), value, is_attempted: true };
                    }
                }
                (vm, _) => {
                    let vm = vm.or_else(|| *self.guesses.get(variable.value)?);
                    if let (Some(vm), Some(meant)) = (vm, PROPERTIES.guess(property.value)) {
                        self.vms[vm].slots[meant as usize].is_attempted = true;
                    }
                }
            }
        }
    }

    /// In order of declaration. A VM is left out only if an error has been reported.
    pub fn finish(self, report: &mut Report) -> Vec<Vm> {
        let owned = |word: Word| Located { value: word.value.to_owned(), span: word.span };
        let mut taken = HashMap::new();
        let mut vms = Vec::new();
        for Declared { variable, slots: [name, image, config] } in self.vms {
            let is_in_doubt = self.syntax.is_in_doubt(variable.value);
            if !image.is_attempted && !is_in_doubt {
                let vm = shown(variable.value);
                let help = format!(
                    "add `{vm}.image = \"{vm}.cfg\";`, or name a stock image such as \"sd:memscan\""
                );
                report.add(variable.span, format!("VM `{vm}` has no image"), help);
            }
            let name = name.value.or((!name.is_attempted).then_some(variable));
            let name = name.and_then(|name| claim(name, variable, &mut taken, report));
            if let (Some(name), Some(image)) = (name, image.value.map(owned)) {
                let (config, span) = (config.value.map(owned), variable.span);
                vms.push(Vm { variable: variable.value.into(), name, image, config, span });
            }
        }
        vms
    }
}

fn is_usable(value: Word, report: &mut Report) -> bool {
    let (text, help) = match value.value.trim() {
        "" => ("this value is empty", "fill it in, or remove the setting"),
        "..." | "…" => ("`...` is a placeholder", "write the value in its place"),
        _ if value.value.contains('\u{fffd}') => {
            ("this value has bytes that are not UTF-8", "save the file as UTF-8")
        }
        _ if value.value.contains(char::is_control) => {
            ("this value has a tab or another control character", "remove it")
        }
        _ => return true,
    };
    report.add(value.span, text, help);
    false
}

/// `taken` has the variable of each name's owner, and where it got the name.
fn claim<'a>(
    given: Word<'a>,
    variable: Word<'a>,
    taken: &mut HashMap<Name, Word<'a>>,
    report: &mut Report,
) -> Option<Name> {
    let example = || format!("`{}.name = \"...\";`", shown(variable.value));
    let name = given.value.trim().parse::<Name>().map_err(|rule| {
        let text = format!("`{}` cannot be a VM's name", shown(given.value));
        let help =
            if given == variable { format!("add {}: {rule}", example()) } else { rule.into() };
        report.add(given.span, text, help);
    });
    let name = name.ok()?;
    if let Some(owner) = taken.get(&name) {
        let (other, line) = (shown(owner.value), report.source.line(owner.span));
        let text = format!("duplicate name `{name}`: VM `{other}` has it too, on line {line}");
        report.add(given.span, text, format!("give this VM another, with {}", example()));
        return None;
    }
    taken.insert(name.clone(), Word { value: variable.value, span: given.span });
    Some(name)
}
