//! What a drawing says: of a program, or of the VMs that run on a host.

use std::collections::BTreeMap;

use ssc_proto::{Name, Right, Rights};

use crate::graph::{self, Edge};
use crate::report::clipped;
use crate::{Device, Kind, Location, Program};

pub struct Diagram {
    /// Providers come first.
    pub(crate) nodes: Vec<Node>,
    pub(crate) arrows: BTreeMap<Edge, Labels>,
    pub(crate) groups: Vec<Vec<usize>>,
    pub(crate) key: &'static str,
}

pub(crate) struct Node {
    pub name: Name,
    pub caption: String,
}

/// What a service domain is to a VM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tie {
    Rights(Rights, Location),
    Backend(Kind, Option<Device>, Location),
}

/// The lines of the labels between two VMs.
#[derive(Default)]
pub(crate) struct Labels {
    /// For the ties that put both on one host.
    pub solid: Vec<String>,
    pub dashed: Vec<String>,
}

impl Diagram {
    /// Takes VMs with their captions, and ties from one index to another. `key` is the last line.
    /// Arrows point down, so ties that form a cycle have no diagram.
    pub fn new(vms: Vec<(Name, &str)>, ties: &[(Edge, Tie)], key: &'static str) -> Option<Self> {
        let edges = || ties.iter().map(|(edge, _)| *edge);
        if !graph::cycles(vms.len(), edges()).is_empty() {
            return None;
        }
        let rank = graph::ranks(vms.len(), edges());
        let mut ranked: Vec<_> = rank.iter().zip(vms).collect();
        ranked.sort_by_key(|(rank, _)| **rank);
        let node = |(_, (name, caption))| Node { name, caption: clipped(caption, 28) };
        let nodes: Vec<_> = ranked.into_iter().map(node).collect();

        let mut arrows = BTreeMap::<Edge, Labels>::new();
        for ((sd, vm), tie) in ties {
            arrows.entry((rank[*sd], rank[*vm])).or_default().add(*tie);
        }
        let bound = arrows.iter().filter(|(_, labels)| !labels.solid.is_empty());
        let groups = graph::components(nodes.len(), bound.map(|(edge, _)| *edge));
        Some(Self { nodes, arrows, groups, key })
    }

    /// For Graphviz, with a cluster for each group.
    pub fn dot(&self) -> String {
        let mut dot = String::from("digraph ssc {\n    node [shape=box, style=rounded];\n");
        for (index, group) in self.groups.iter().enumerate() {
            dot += &format!("    subgraph cluster_{index} {{\n");
            dot += &format!("        label=\"group {}\"; color=gray;\n", index + 1);
            for Node { name, caption } in group.iter().map(|vm| &self.nodes[*vm]) {
                let caption = caption.replace('\\', "\\\\").replace('"', "\\\"");
                let caption = caption.replace('&', "&amp;");
                dot += &format!("        \"{name}\" [label=\"{name}\\n{caption}\"];\n");
            }
            dot += "    }\n";
        }
        for ((sd, vm), labels) in &self.arrows {
            let (sd, vm) = (&self.nodes[*sd].name, &self.nodes[*vm].name);
            for (lines, style) in [(&labels.solid, ""), (&labels.dashed, ", style=dashed")] {
                if !lines.is_empty() {
                    let label = lines.join("\\n");
                    dot += &format!("    \"{sd}\" -> \"{vm}\" [label=\"{label}\"{style}];\n");
                }
            }
        }
        dot + "}\n"
    }
}

impl Labels {
    fn add(&mut self, tie: Tie) {
        let (Tie::Rights(_, location) | Tie::Backend(_, _, location)) = tie;
        let lines = match location {
            Location::Must => &mut self.solid,
            Location::May => &mut self.dashed,
        };
        match tie {
            Tie::Rights(rights, _) => {
                let rights = Vec::<Right>::from(rights);
                lines.extend(rights.chunks(2).map(|pair| Rights::from(pair.to_vec()).to_string()));
            }
            Tie::Backend(kind, Some(device), _) => lines.push(format!("{kind} {device}")),
            Tie::Backend(kind, None, _) => lines.push(kind.to_string()),
        }
    }
}

impl Program {
    pub fn diagram(&self) -> Diagram {
        let vms = self.vms.iter().map(|vm| (vm.name.clone(), vm.image.value.as_str()));
        let grants =
            self.grants.iter().map(|it| ((it.sd, it.vm), Tie::Rights(it.rights, Location::Must)));
        let backends = (self.backends.iter())
            .map(|it| ((it.sd, it.vm), Tie::Backend(it.kind, it.device, it.location)));
        let ties: Vec<_> = grants.chain(backends).collect();
        Diagram::new(vms.collect(), &ties, "A box shares one host. Dashed: MAY_COLOCATE.")
            .expect("cycles have been refused")
    }
}
