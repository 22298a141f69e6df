//! A checked program.

use std::fmt;

use ssc_proto::{Name, Rights, Vdev};

use crate::{Located, Source, Span, graph};

/// Every `sd` and `vm` in a rule is an index into `vms`.
#[derive(Clone, Debug)]
pub struct Program {
    /// Providers come before those they serve or watch; otherwise in order of declaration.
    pub vms: Vec<Vm>,
    /// One for each pair of VMs, in the order written.
    pub grants: Vec<Grant>,
    /// In the order written, without repeats.
    pub backends: Vec<Backend>,
    pub source: Source,
}

#[derive(Clone, Debug)]
pub struct Vm {
    pub variable: String,
    pub name: Name,
    /// As written, like `config`: no path is resolved.
    pub image: Located<String>,
    pub config: Option<Located<String>>,
    /// The variable in its declaration.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub sd: usize,
    pub vm: usize,
    pub rights: Rights,
    /// The pair's first rule.
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend {
    pub sd: usize,
    pub vm: usize,
    pub kind: Kind,
    /// None stands for each device of this kind that has no rule of its own.
    pub device: Option<Device>,
    pub location: Location,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Storage,
    Network,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Disk(Vdev),
    Vif(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Must,
    May,
}

impl Program {
    /// Takes `vms` in order of declaration, and rules that have no cycle.
    pub(crate) fn sorted(
        vms: Vec<Vm>,
        grants: Vec<Grant>,
        backends: Vec<Backend>,
        source: Source,
    ) -> Self {
        let mut program = Self { vms, grants, backends, source };
        let rank = graph::ranks(program.vms.len(), program.edges());
        let mut ranked: Vec<_> = rank.iter().zip(program.vms).collect();
        ranked.sort_by_key(|(rank, _)| **rank);
        program.vms = ranked.into_iter().map(|(_, vm)| vm).collect();
        for grant in &mut program.grants {
            (grant.sd, grant.vm) = (rank[grant.sd], rank[grant.vm]);
        }
        for backend in &mut program.backends {
            (backend.sd, backend.vm) = (rank[backend.sd], rank[backend.vm]);
        }
        program
    }

    /// The sets of VMs that must share a host. Each VM is in one, if need be alone. A group is in
    /// the order of `vms`, and the groups are in the order of their first members.
    pub fn groups(&self) -> Vec<Vec<usize>> {
        let bound = self.backends.iter().filter(|backend| backend.location == Location::Must);
        let grants = self.grants.iter().map(|grant| (grant.sd, grant.vm));
        graph::components(self.vms.len(), grants.chain(bound.map(|rule| (rule.sd, rule.vm))))
    }

    fn edges(&self) -> impl Iterator<Item = graph::Edge> {
        let grants = self.grants.iter().map(|grant| (grant.sd, grant.vm));
        grants.chain(self.backends.iter().map(|backend| (backend.sd, backend.vm)))
    }
}

impl Device {
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Disk(_) => Kind::Storage,
            Self::Vif(_) => Kind::Network,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Storage => "STORAGE",
            Self::Network => "NETWORK",
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(vdev) => vdev.fmt(f),
            Self::Vif(index) => f.pad(&format!("vif{index}")),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Must => "MUST_COLOCATE",
            Self::May => "MAY_COLOCATE",
        })
    }
}
