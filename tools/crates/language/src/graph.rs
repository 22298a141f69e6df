//! Walks over nodes numbered from 0. None recurses, as a chain may be as long as the program.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// From a provider to the VM that it serves or watches.
pub type Edge = (usize, usize);

fn successors(nodes: usize, edges: impl Iterator<Item = Edge>) -> Vec<Vec<usize>> {
    let mut successors = vec![Vec::new(); nodes];
    edges.for_each(|(from, to)| successors[from].push(to));
    successors
}

/// Each node's place in the order that always takes the lowest node with no provider left to wait
/// for. There must be no cycle.
pub fn ranks(nodes: usize, edges: impl Iterator<Item = Edge>) -> Vec<usize> {
    let successors = successors(nodes, edges);
    let mut awaited = vec![0_usize; nodes];
    successors.iter().flatten().for_each(|to| awaited[*to] += 1);
    let mut ready: BinaryHeap<_> = (0..nodes).filter(|n| awaited[*n] == 0).map(Reverse).collect();
    let mut ranks = vec![0; nodes];
    for rank in 0..nodes {
        let Reverse(node) = ready.pop().expect("cycles have been refused");
        ranks[node] = rank;
        for &to in &successors[node] {
            awaited[to] -= 1;
            if awaited[to] == 0 {
                ready.push(Reverse(to));
            }
        }
    }
    ranks
}

/// Cycles that share no edge, and without whose edges none is left. Each starts at its lowest node.
/// All cycles would be too many: their number can be exponential.
pub fn cycles(nodes: usize, edges: impl Iterator<Item = Edge>) -> Vec<Vec<Edge>> {
    let mut untried: Vec<_> = successors(nodes, edges).into_iter().map(Vec::into_iter).collect();
    let mut depth_of = vec![None; nodes];
    let mut cycles = Vec::new();
    for root in 0..nodes {
        let mut path = vec![root];
        depth_of[root] = Some(0);
        while let Some(&node) = path.last() {
            let Some(next) = untried[node].next() else {
                depth_of[node] = None;
                path.pop();
                continue;
            };
            let Some(depth) = depth_of[next] else {
                depth_of[next] = Some(path.len());
                path.push(next);
                continue;
            };
            let mut cycle: Vec<_> = path[depth..].windows(2).map(|n| (n[0], n[1])).collect();
            cycle.push((node, next));
            let lowest = (0..cycle.len()).min_by_key(|index| cycle[*index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
            path.drain(depth + 1..).for_each(|left| depth_of[left] = None);
        }
    }
    cycles
}

/// The sets that edges join, whichever way they point. Each is sorted, and so is their list.
pub fn components(nodes: usize, edges: impl Iterator<Item = Edge>) -> Vec<Vec<usize>> {
    let neighbours = successors(nodes, edges.flat_map(|(from, to)| [(from, to), (to, from)]));
    let mut seen = vec![false; nodes];
    let mut components = Vec::new();
    for root in 0..nodes {
        let (mut members, mut pending) = (Vec::new(), vec![root]);
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut seen[node], true) {
                members.push(node);
                pending.extend(&neighbours[node]);
            }
        }
        if !members.is_empty() {
            members.sort_unstable();
            components.push(members);
        }
    }
    components
}
