//! Runs every check, and keeps what a second look confirms.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fmt, thread};

use serde::{Deserialize, Serialize};

use crate::space::{Address, Space};
use crate::tables::{Interrupts, SystemCalls};
use crate::text::Text;
use crate::{Error, Kernel, Memory, Result, modules, processes};

const LOOKS: u32 = 4;
/// Time for the guest to finish what it was in the middle of.
const BETWEEN_LOOKS: Duration = Duration::from_millis(if cfg!(test) { 0 } else { 200 });
/// Of one check, so that a guest cannot flood its tenant.
const MAX_FINDINGS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    SyscallHook,
    IdtHook,
    TextChanged,
    HiddenProcess,
    HiddenModule,
    /// A check could not be made.
    Unreadable,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub text: String,
    /// Which one of its kind, such as a pid.
    #[serde(skip)]
    subject: u64,
    /// The address that ends the text.
    #[serde(skip)]
    address: Option<Address>,
}

impl Finding {
    pub fn new(kind: Kind, subject: u64, text: String) -> Self {
        Self { kind, text, subject, address: None }
    }

    /// The same in each scan that finds it, even if a process renames itself.
    pub fn identity(&self) -> (Kind, u64) {
        (self.kind, self.subject)
    }

    pub(crate) fn at(self, address: Address) -> Self {
        Self { text: format!("{} {address}", self.text), address: Some(address), ..self }
    }
}

/// The parts of a kernel that must not change, as they were at first sight.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    system_calls: SystemCalls,
    interrupts: Interrupts,
    text: Text,
}

impl Baseline {
    pub fn learn(memory: &mut dyn Memory, kernel: &Kernel) -> Result<Self> {
        let space = &mut kernel.space(memory);
        let symbols = kernel.symbols(space)?;
        Ok(Self {
            system_calls: SystemCalls::learn(space, kernel, &symbols)?,
            interrupts: Interrupts::learn(space, &symbols)?,
            text: Text::learn(space, &symbols)?,
        })
    }
}

type Check<'a> = &'a dyn Fn(&mut Space) -> Result<Vec<Finding>>;

/// A check that the guest defeats is a finding, and does not stop the others.
pub fn scan(memory: &mut dyn Memory, kernel: &Kernel, baseline: &Baseline) -> Result<Vec<Finding>> {
    let checks: [(&str, Check); 5] = [
        ("system-call table", &|space| baseline.system_calls.check(space, kernel)),
        ("IDT", &|space| baseline.interrupts.check(space)),
        ("kernel text", &|space| baseline.text.check(space)),
        ("processes", &|space| processes::check(space, kernel)),
        ("modules", &|space| modules::check(space, kernel)),
    ];
    let mut findings = Vec::new();
    for (number, (name, check)) in (0..).zip(checks) {
        findings.extend(confirmed(|| match check(&mut kernel.space(memory)) {
            Err(error @ Error::Access(_)) => Err(error),
            Err(error) => {
                let text = format!("the guest's {name} cannot be checked: {error}");
                Ok(vec![Finding::new(Kind::Unreadable, number, text)])
            }
            findings => findings,
        })?);
    }
    // A VM that was destroyed meanwhile has done nothing wrong.
    memory.read(kernel.paging.root, &mut [0]).map_err(Error::Access)?;
    Ok(findings)
}

/// What two looks in a row agree on.
fn confirmed(mut look: impl FnMut() -> Result<Vec<Finding>>) -> Result<Vec<Finding>> {
    let mut before = BTreeSet::new();
    for _ in 0..LOOKS {
        let mut findings = look()?;
        if findings.is_empty() {
            break;
        }
        let now = findings.iter().map(Finding::identity).collect();
        findings.retain(|finding| before.contains(&finding.identity()));
        if !findings.is_empty() {
            return Ok(capped(findings));
        }
        before = now;
        thread::sleep(BETWEEN_LOOKS);
    }
    Ok(Vec::new())
}

fn capped(mut findings: Vec<Finding>) -> Vec<Finding> {
    if findings.len() > MAX_FINDINGS {
        let text = format!("and {} more of this kind", findings.len() - MAX_FINDINGS);
        findings.truncate(MAX_FINDINGS);
        findings.push(Finding::new(findings[0].kind, u64::MAX, text));
    }
    findings
}

/// Adds symbols' names to the findings. It reads megabytes, so it is for those about to be shown.
pub fn name_addresses(memory: &mut dyn Memory, kernel: &Kernel, findings: &mut [Finding]) {
    if findings.iter().all(|finding| finding.address.is_none()) {
        return;
    }
    // A guest that wrecks its symbols must not silence the findings.
    let Ok(symbols) = kernel.symbols(&mut kernel.space(memory)) else { return };
    for finding in findings {
        if let Some(address) = finding.address.take() {
            let name = symbols.describe(address);
            finding.text += &format!(" ({})", name.as_deref().unwrap_or("outside the kernel"));
        }
    }
}
