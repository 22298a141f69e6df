//! Draws a diagram's layout. Lengths are in pixels.

use crate::diagram::{Diagram, Labels};
use crate::layout::{Cell, Frame, arrange};
use crate::report::width;

const MARGIN: i64 = 40;
const NODE_HEIGHT: i64 = 44;
/// Between columns. It holds the widest label.
const GUTTER: i64 = 130;
const LINE: i64 = 14;
const FRAME_PADDING: i64 = 20;
const SOLID: &str = "#24292f";
const DASHED: &str = "#0b5cad";

struct Grid {
    node_width: i64,
    /// Between rows.
    gap: i64,
}

impl Diagram {
    /// A picture that needs no other file.
    pub fn svg(&self) -> String {
        let (layout, arrows) = (arrange(self), &self.arrows);
        let widest =
            self.nodes.iter().map(|vm| (vm.name.as_str().len() * 9).max(width(&vm.caption) * 7));
        let tallest = arrows.values().map(|labels| labels.solid.len() + labels.dashed.len()).max();
        let grid = Grid {
            node_width: widest.max().unwrap_or(0).max(100) as i64 + 20,
            gap: 76 + 2 * LINE * tallest.unwrap_or(0) as i64,
        };
        let width = (grid.x(layout.columns) - grid.node_width / 2).max(420);
        let height = grid.y(layout.rows) - grid.gap + MARGIN + 2 * LINE;
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"monospace\" font-size=\"11\">\n\
             <rect width=\"{width}\" height=\"{height}\" fill=\"white\"/>\n"
        );
        svg.extend(layout.frames.iter().map(|frame| grid.frame(frame)));
        // Labels go on top, so that no line crosses one.
        let mut labels = String::new();
        for ((sd, vm), lines) in arrows {
            let (from, to) = (layout.cells[*sd], layout.cells[*vm]);
            if !lines.solid.is_empty() {
                svg += &grid.arrow(from, to, 0, SOLID, "");
            }
            if !lines.dashed.is_empty() {
                let shift = if lines.solid.is_empty() { 0 } else { 12 };
                svg += &grid.arrow(from, to, shift, DASHED, " stroke-dasharray=\"6 4\"");
            }
            labels += &grid.label(from, to, lines);
        }
        for (vm, cell) in self.nodes.iter().zip(&layout.cells) {
            svg += &grid.node(*cell, vm.name.as_str(), &vm.caption);
        }
        let (key, y) = (self.key, height - LINE);
        format!(
            "{svg}{labels}<text x=\"{}\" y=\"{y}\" fill=\"#57606a\">{key}</text>\n</svg>\n",
            MARGIN / 2
        )
    }
}

impl Grid {
    /// The middle of a column.
    fn x(&self, column: usize) -> i64 {
        MARGIN + self.node_width / 2 + column as i64 * (self.node_width + GUTTER)
    }

    /// The top of a row.
    fn y(&self, row: usize) -> i64 {
        MARGIN + row as i64 * (NODE_HEIGHT + self.gap)
    }

    /// Where an arrow that skips rows runs down, clear of their VMs.
    fn detour(&self, from: Cell, to: Cell) -> Option<i64> {
        let side = if to.column < from.column { -1 } else { 1 };
        (to.row > from.row + 1).then(|| self.x(from.column) + side * (self.node_width + GUTTER) / 2)
    }

    fn frame(&self, Frame { group, columns, rows }: &Frame) -> String {
        let reach = self.node_width / 2 + FRAME_PADDING;
        let (x, y) = (self.x(columns.start) - reach, self.y(rows.start) - FRAME_PADDING);
        let width = self.x(columns.end - 1) + reach - x;
        let height = self.y(rows.end - 1) + NODE_HEIGHT + FRAME_PADDING / 2 - y;
        format!(
            "<rect class=\"group\" x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" \
             rx=\"8\" fill=\"#f3f5f8\" stroke=\"#aab2bc\"/>\n\
             <text x=\"{}\" y=\"{}\" fill=\"#57606a\">group {}</text>\n",
            x + 6,
            y + LINE,
            group + 1
        )
    }

    fn node(&self, cell: Cell, name: &str, image: &str) -> String {
        let (x, y, width) = (self.x(cell.column), self.y(cell.row), self.node_width);
        format!(
            "<rect class=\"vm\" x=\"{}\" y=\"{y}\" width=\"{width}\" height=\"{NODE_HEIGHT}\" \
             rx=\"6\" fill=\"white\" stroke=\"{SOLID}\"/>\n{}{}",
            x - width / 2,
            centred(x, y + 19, "font-size=\"14\" font-weight=\"bold\"", name),
            centred(x, y + 35, "fill=\"#57606a\"", image)
        )
    }

    fn arrow(&self, from: Cell, to: Cell, shift: i64, colour: &str, dashes: &str) -> String {
        let bend = |x: i64, y: i64, next: i64| {
            let (middle, end) = (y + self.gap / 2, y + self.gap - 8);
            format!(" C{x} {middle} {next} {middle} {next} {end}")
        };
        let (mut x, mut y) = (self.x(from.column) + shift, self.y(from.row) + NODE_HEIGHT);
        let mut path = format!("M{x} {y}");
        let bottom = self.y(to.row);
        if let Some(detour) = self.detour(from, to) {
            path += &bend(x, y, detour + shift);
            (x, y) = (detour + shift, bottom - self.gap);
            path += &format!(" V{y}");
        }
        // Arrows from different sides land apart, so that each head can be seen.
        let (centre, reach) = (self.x(to.column) + shift, self.node_width / 2 - 18);
        let tip = centre + ((x - centre) / 12).clamp(-reach, reach);
        path += &bend(x, y, tip);
        format!(
            "<path d=\"{path}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"1.5\"{dashes}/>\n\
             <path d=\"M{tip} {bottom} l-4 -9 h8 z\" fill=\"{colour}\"/>\n"
        )
    }

    fn label(&self, from: Cell, to: Cell, labels: &Labels) -> String {
        let (start, end) = (self.x(from.column), self.x(to.column));
        let down = |percent: i64| self.y(from.row) + NODE_HEIGHT + self.gap * percent / 100;
        // Half way is where the labels of arrows that cross would meet.
        let (x, middle) = match self.detour(from, to) {
            Some(detour) => (detour, self.y(from.row + 1) + NODE_HEIGHT / 2),
            None if start == end => (start, down(59)),
            None => (start + (end - start) / 3, down(42)),
        };
        let solid = labels.solid.iter().map(|line| (line, SOLID));
        let lines: Vec<_> = solid.chain(labels.dashed.iter().map(|line| (line, DASHED))).collect();
        let top = middle - LINE * lines.len() as i64 / 2;
        let draw = |(index, (line, colour)): (i64, (&String, &str))| {
            let (y, width) = (top + index * LINE, line.len() as i64 * 7 + 6);
            format!(
                "<rect x=\"{}\" y=\"{y}\" width=\"{width}\" height=\"{LINE}\" fill=\"white\"/>\n{}",
                x - width / 2,
                centred(x, y + LINE - 3, &format!("fill=\"{colour}\""), line)
            )
        };
        (0..).zip(lines).map(draw).collect()
    }
}

fn centred(x: i64, y: i64, attributes: &str, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<text x=\"{x}\" y=\"{y}\" text-anchor=\"middle\" {attributes}>{text}</text>\n")
}
