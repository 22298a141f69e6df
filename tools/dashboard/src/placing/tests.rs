use super::*;
use crate::books::tests::{books, name};

/// `web` and `scan` are new. `web` must be with `scan`, which must be with `old`, on h1.
fn verdict(avoid: &[&str], answer: impl Fn(&str) -> Option<&'static str>) -> Option<Hosts> {
    let all = books("old@h1 web@any: scan@any");
    let need = |vm| Need::from(&all.vms[&name(vm)].vm);
    let must = [["web", "scan"], ["scan", "old"]].map(|pair| pair.map(name)).into();
    let (needs, ties) = (&["web", "scan"].map(need), &Ties { must, may: Vec::new() });
    let avoid = avoid.iter().copied().map(name).collect();
    let quest = Quest { needs, ties, avoid, onto: None, dry_run: false };
    let question = Question::new(&quest, &[(need("old"), name("h1"))], &BTreeMap::new());
    let asked = serde_json::to_string(&question.demand).unwrap();
    assert!(["web", "scan", "old"].iter().all(|vm| !asked.contains(vm)));

    let host = |alias: &Name| {
        let vm = question.aliases.iter().find(|(_, its)| *its == alias);
        Some((alias.clone(), name(answer(vm.map_or("old", |(vm, _)| vm.as_str()))?)))
    };
    question.check(&question.demand.vms.keys().filter_map(host).collect())
}

#[test]
fn a_placement_that_breaks_a_rule_is_not_taken() {
    let honest = verdict(&[], |_| Some("h1")).unwrap();
    assert_eq!(honest, ["web", "scan"].map(|vm| (name(vm), name("h1"))).into());
    assert_eq!(verdict(&[], |vm| Some(if vm == "web" { "h2" } else { "h1" })), None);
    assert_eq!(verdict(&[], |_| Some("h2")), None);
    assert_eq!(verdict(&[], |vm| (vm != "web").then_some("h1")), None);
    assert_eq!(verdict(&["h1"], |_| Some("h1")), None);
}
