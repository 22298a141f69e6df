//! The two drawings.

mod common;

use common::{SHOP, accepted, repeated};
use ssc_language::{Diagram, Kind, Location, Tie};

/// The left, top, right and bottom of each rectangle of a class.
fn rectangles(svg: &str, class: &str) -> Vec<[i64; 4]> {
    let start = format!("<rect class=\"{class}\"");
    let corners = |line: &str| {
        let numbers: Vec<i64> = line.split('"').filter_map(|part| part.parse().ok()).collect();
        [numbers[0], numbers[1], numbers[0] + numbers[2], numbers[1] + numbers[3]]
    };
    svg.lines().filter(|line| line.starts_with(&start)).map(corners).collect()
}

fn overlap(a: &[i64; 4], b: &[i64; 4]) -> bool {
    a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3]
}

#[test]
fn the_shop_has_its_groups_labels_and_dashes() {
    let shop = accepted(SHOP);
    let (dot, svg) = (shop.diagram().dot(), shop.diagram().svg());
    assert_eq!(dot.matches("subgraph cluster_").count(), 3);
    assert!(dot.contains(r#""scan" -> "web" [label="KERN_MEM,VCPU"];"#), "{dot}");
    assert!(dot.contains(r#""fw" -> "ids" [label="NETWORK", style=dashed];"#), "{dot}");
    assert_eq!(rectangles(&svg, "group").len(), 3);
    assert_eq!(svg.matches("stroke-dasharray").count(), 2);
    assert!(svg.contains(">KERN_MEM,VCPU<") && svg.contains(">STORAGE<"));
}

#[test]
fn a_diagram_takes_its_vms_in_any_order_but_no_cycle() {
    let vms = || ["vm", "sd"].map(|name| (name.parse().unwrap(), "")).to_vec();
    let tie = Tie::Backend(Kind::Network, None, Location::Must);
    let dot = Diagram::new(vms(), &[((1, 0), tie)], "").unwrap().dot();
    assert!(dot.contains(r#""sd" -> "vm""#) && dot.find(r#""sd" ["#) < dot.find(r#""vm" ["#));
    assert!(Diagram::new(vms(), &[((1, 0), tie), ((0, 1), tie)], "").is_none());
}

#[test]
fn images_are_escaped() {
    let program = accepted(r#"VM a; a.image = '<b>&"\';"#);
    assert!(program.diagram().svg().contains(r#">&lt;b&gt;&amp;"\<"#));
    assert!(program.diagram().dot().contains(r#"<b>&amp;\"\\"];"#));
}

#[test]
fn arrows_point_down_and_a_box_holds_only_its_group() {
    for seed in 1..200 {
        let mut text = repeated(12, |n| format!("VM v{n}; v{n}.image = x;"));
        for vm in 1..12_usize {
            for vif in 0..(seed + vm) % 3 {
                let sd = (seed * (vm + 7) / (vif + 3)) % vm;
                let location = if (seed / 3 + vm * vif + sd) % 3 == 0 { "MUST" } else { "MAY" };
                text +=
                    &format!("SET_BACKEND(v{sd}, v{vm}.vif{vif}, NETWORK, {location}_COLOCATE);");
            }
        }
        let program = accepted(&text);
        let svg = program.diagram().svg();
        let (vms, frames) = (rectangles(&svg, "vm"), rectangles(&svg, "group"));
        assert!(program.backends.iter().all(|rule| vms[rule.sd][3] < vms[rule.vm][1]));
        assert!(vms.iter().all(|a| vms.iter().filter(|b| overlap(a, b)).count() == 1));
        let inside = |frame| (0..12).filter(|vm| overlap(frame, &vms[*vm])).collect::<Vec<_>>();
        let mut boxed: Vec<_> = frames.iter().map(inside).collect();
        boxed.sort();
        assert_eq!(boxed, program.groups(), "{text}");
    }
}
