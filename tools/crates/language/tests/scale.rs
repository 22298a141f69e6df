//! Large programs. Times are compared only with each other, and loosely.

mod common;

use std::thread;
use std::time::Instant;

use common::{accepted, refused, repeated};
use ssc_language::{MAX_ERRORS, MAX_VMS};

fn vms(count: usize) -> String {
    repeated(count, |n| format!("VM v{n}; v{n}.image = a//b;\n"))
}

fn chain(count: usize, location: &str) -> String {
    let rule = |n| format!("SET_BACKEND(v{n}, v{}, NETWORK, {location}_COLOCATE);\n", n - 1);
    vms(count) + &(1..count).map(rule).collect::<String>()
}

fn draw_chains(count: usize) {
    for (location, groups) in [("MUST", 1), ("MAY", count)] {
        let program = accepted(chain(count, location));
        assert_eq!(program.vms[count - 1].variable, "v0");
        assert_eq!(program.groups().len(), groups);
        assert!(program.diagram().svg().len() + program.diagram().dot().len() < count * 2000);
    }
}

fn refuse_a_ring(count: usize) {
    let closing = format!("SET_BACKEND(v0, v{}, NETWORK, MAY_COLOCATE);", count - 1);
    let errors = refused(chain(count, "MAY") + &closing);
    assert_eq!(errors.0.len(), 1);
    assert_eq!(errors.0[0].text.matches(" -> ").count(), count);
    assert_eq!(errors.0[0].text.matches("line ").count(), count);
}

fn refuse_one_line_of_slips(count: usize) {
    let slips = repeated(count, |n| format!("V{n}.config = x;"));
    let errors = refused(vms(count).replace('\n', " ") + &slips);
    assert_eq!(errors.0.len(), count);
    assert!(errors.0[count - 1].help.contains(&format!("`v{}`", count - 1)));
}

#[test]
fn work_is_in_proportion_and_needs_little_stack() {
    for work in [draw_chains, refuse_a_ring, refuse_one_line_of_slips] {
        // Both runs handle as many VMs, so load slows them alike. A square law would give 20.
        let time = |count: usize| {
            let start = Instant::now();
            let run = move || (0..10_000 / count).for_each(|_| work(count));
            thread::Builder::new().stack_size(128 << 10).spawn(run).unwrap().join().unwrap();
            start.elapsed()
        };
        assert!((0..5).any(|_| time(10_000) < time(500) * 5));
    }
}

#[test]
fn the_search_for_near_misses_is_bounded() {
    let slips = repeated(10_000, |n| format!("w{n}.config = x;\n"));
    let errors = refused(vms(10_000) + &slips);
    assert_eq!(errors.0.len(), 10_000);
    assert_eq!(errors.0[42].help, "did you mean `v42`?");
    assert!(errors.0.iter().filter(|error| error.help.contains("did you mean")).count() < 200);
    let shown = errors.to_string();
    assert_eq!(shown.matches("t.ssc:").count(), 100);
    assert!(shown.ends_with("and 9900 more errors"));
}

#[test]
fn limits() {
    assert_eq!(accepted(vms(MAX_VMS)).vms.len(), MAX_VMS);
    let errors = refused(vms(MAX_VMS + 1));
    assert!(errors.0.len() == 1 && errors.0[0].text.contains("20000 VMs"), "{errors}");
    let errors = refused("?;".repeat(2 * MAX_ERRORS));
    assert!(errors.0.len() == MAX_ERRORS && errors.to_string().contains("at least"));
}
