//! What a drawing of a program says, and the form of it that Graphviz reads.

use std::collections::BTreeMap;

use ssc_proto::{Right, Rights};

use crate::graph::Edge;
use crate::report::clipped;
use crate::{Location, Program, Vm};

/// The lines of the labels between two VMs.
#[derive(Default)]
pub struct Labels {
    /// For the rules that put both on one host.
    pub solid: Vec<String>,
    pub dashed: Vec<String>,
}

pub fn arrows(program: &Program) -> BTreeMap<Edge, Labels> {
    let mut arrows = BTreeMap::<Edge, Labels>::new();
    for grant in &program.grants {
        let rights = Vec::<Right>::from(grant.rights);
        let lines = rights.chunks(2).map(|pair| Rights::from(pair.to_vec()).to_string());
        arrows.entry((grant.sd, grant.vm)).or_default().solid.extend(lines);
    }
    for backend in &program.backends {
        let labels = arrows.entry((backend.sd, backend.vm)).or_default();
        let lines = match backend.location {
            Location::Must => &mut labels.solid,
            Location::May => &mut labels.dashed,
        };
        lines.push(match backend.device {
            Some(device) => format!("{} {device}", backend.kind),
            None => backend.kind.to_string(),
        });
    }
    arrows
}

pub fn caption(vm: &Vm) -> String {
    clipped(&vm.image.value, 28)
}

impl Program {
    /// The dependency graph for Graphviz, with a cluster for each co-location group.
    pub fn dot(&self) -> String {
        let mut dot = String::from("digraph ssc {\n    node [shape=box, style=rounded];\n");
        for (index, group) in self.groups().into_iter().enumerate() {
            dot += &format!("    subgraph cluster_{index} {{\n");
            dot += &format!("        label=\"group {}\"; color=gray;\n", index + 1);
            for vm in group.into_iter().map(|vm| &self.vms[vm]) {
                let image = caption(vm).replace('\\', "\\\\").replace('"', "\\\"");
                let image = image.replace('&', "&amp;");
                dot += &format!("        \"{0}\" [label=\"{0}\\n{image}\"];\n", vm.name);
            }
            dot += "    }\n";
        }
        for ((sd, vm), labels) in arrows(self) {
            let (sd, vm) = (&self.vms[sd].name, &self.vms[vm].name);
            for (lines, style) in [(labels.solid, ""), (labels.dashed, ", style=dashed")] {
                if !lines.is_empty() {
                    let label = lines.join("\\n");
                    dot += &format!("    \"{sd}\" -> \"{vm}\" [label=\"{label}\"{style}];\n");
                }
            }
        }
        dot + "}\n"
    }
}
