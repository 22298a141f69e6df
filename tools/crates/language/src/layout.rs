//! Puts VMs on a grid: each provider above those it serves, and each group in a rectangle that
//! holds no other VM.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Diagram, graph};

#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub column: usize,
    pub row: usize,
}

pub struct Frame {
    /// An index into the diagram's groups.
    pub group: usize,
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

pub struct Layout {
    pub cells: Vec<Cell>,
    pub frames: Vec<Frame>,
    pub columns: usize,
    pub rows: usize,
}

pub fn arrange(Diagram { nodes, arrows, groups, .. }: &Diagram) -> Layout {
    let count = nodes.len();
    // Providers come first, so going backwards meets a VM after all that it serves.
    let edges: Vec<_> = arrows.keys().copied().collect();
    let (mut heights, mut stands_on) = (vec![0; count], vec![None; count]);
    for &(sd, vm) in edges.iter().rev() {
        if heights[vm] + 1 >= heights[sd] {
            (heights[sd], stands_on[sd]) = (heights[vm] + 1, Some(vm));
        }
    }
    let rows = heights.iter().max().map_or(0, |highest| highest + 1);
    let mut cells: Vec<_> = heights.iter().map(|h| Cell { column: 0, row: rows - 1 - h }).collect();

    let mut island_of = vec![0; count];
    for (island, members) in graph::components(count, edges.into_iter()).into_iter().enumerate() {
        members.into_iter().for_each(|vm| island_of[vm] = island);
    }
    let lowest = |group: &[usize]| group.iter().copied().min_by_key(|vm| heights[*vm]).unwrap_or(0);
    let mut order: Vec<_> = groups.iter().map(|group| lowest(group)).zip(0..).collect();
    order.sort_by_key(|(foot, _)| (island_of[*foot], heights[*foot]));

    let mut margin = Margin(BTreeMap::from([(0, 0)]));
    let (mut frames, mut columns, mut island, mut island_start) = (Vec::new(), 0, 0, 0);
    for (foot, group) in order {
        if island_of[foot] != island {
            (island, island_start) = (island_of[foot], columns);
        }
        let mut layers = BTreeMap::<usize, Vec<usize>>::new();
        groups[group].iter().for_each(|vm| layers.entry(cells[*vm].row).or_default().push(*vm));
        let rows = layers.keys().copied().min().unwrap_or(0)..cells[foot].row + 1;
        let width = layers.values().map(Vec::len).max().unwrap_or(0);
        let wanted = stands_on[foot].map_or(island_start, |served| cells[served].column);
        let left = margin.claim(rows.clone(), wanted, width);
        for layer in layers.values_mut().rev() {
            layer.sort_by_key(|vm| stands_on[*vm].map(|served| cells[served].column));
            for (column, vm) in (left + (width - layer.len()).div_ceil(2)..).zip(layer) {
                cells[*vm].column = column;
            }
        }
        columns = columns.max(left + width);
        frames.push(Frame { group, columns: left..left + width, rows });
    }
    Layout { cells, frames, columns, rows }
}

/// The first free column of each run of rows, by the run's first row.
struct Margin(BTreeMap<usize, usize>);

impl Margin {
    /// Takes `width` free columns across `rows`, no further left than `wanted`.
    fn claim(&mut self, rows: Range<usize>, wanted: usize, width: usize) -> usize {
        for row in [rows.start, rows.end] {
            let free = self.0.range(..=row).next_back().map_or(0, |(_, free)| *free);
            self.0.insert(row, free);
        }
        let mut left = wanted;
        while let Some((&row, &free)) = self.0.range(rows.clone()).next() {
            left = left.max(free);
            self.0.remove(&row);
        }
        self.0.insert(rows.start, left + width);
        left
    }
}
