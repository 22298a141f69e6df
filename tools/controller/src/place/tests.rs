use ssc_cloud::Pool::{Dashboard, General, Large};
use ssc_cloud::Shape;

use super::*;

const LARGE_MIB: u64 = 4000;

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// From words such as `a:100`, `a=b` (must) and `a~b` (may).
fn demand(text: &str) -> Demand {
    let mut demand = Demand::default();
    for word in text.split(' ') {
        let (left, right) = word.split_once([':', '=', '~']).unwrap();
        if word.contains(':') {
            demand.vms.insert(name(left), Shape { memory_mib: right.parse().unwrap(), vcpus: 1 });
        } else {
            let pairs = if word.contains('=') { &mut demand.must } else { &mut demand.may };
            pairs.push([name(left), name(right)]);
        }
    }
    demand
}

/// Returns each VM's host, by its index.
fn place(text: &str, kept: &[(&str, usize)], hosts: &[(Pool, u64)]) -> Result<String, Refusal> {
    let demand = demand(text);
    let names: Vec<_> = (0..9).map(|index| name(&index.to_string())).collect();
    let seat = |vm, host: usize| Seat { host: names[host].clone(), shape: demand.vms[&name(vm)] };
    let kept = kept.iter().map(|(vm, host)| (name(vm), seat(vm, *host))).collect();
    let allowed = Size { vms: 128, memory_mib: u64::MAX, vcpus: u64::MAX };
    let offers = hosts.iter().zip(&names).map(|(&(pool, free_mib), host)| Offer {
        host,
        pool,
        room: Room { free_mib, allowed },
        total_mib: 20_000,
        busy_percent: 0,
    });
    let placement = Task::new(&demand, &kept, LARGE_MIB)?.place(offers.collect())?;
    Ok(placement.values().map(|seat| seat.host.as_str()).collect())
}

#[test]
fn a_chain_of_musts_shares_a_host_and_a_may_yields_only_to_a_lack_of_room() {
    let vms = "a:1000 b:1000 c:1000 d:900";
    let (roomy, tight) = ([(General, 9000); 2], [(General, 3500); 2]);
    assert_eq!(place(vms, &[], &roomy).unwrap(), "0101");
    assert_eq!(place(&format!("{vms} a=b c=b"), &[], &roomy).unwrap(), "0001");
    assert_eq!(place(&format!("{vms} a=b c=b d~a"), &[], &roomy).unwrap(), "0000");
    assert_eq!(place(&format!("{vms} a=b c=b d~a"), &[], &tight).unwrap(), "0001");
    assert!(place(&format!("{vms} a=b c=b d=a"), &[], &tight).is_err());
}

#[test]
fn oversized_groups_and_only_those_go_to_their_pool() {
    let hosts = [(Dashboard, 20_000), (General, 9000), (Large, 19_000)];
    assert_eq!(place("a:2000 b:2000 a=b", &[], &hosts).unwrap(), "11");
    assert_eq!(place("a:2000 b:2001 c:9 a=b c~a", &[], &hosts).unwrap(), "221");
    assert!(place("a:2000 b:2001 a=b", &[], &hosts[..2]).is_err());
    let many: Vec<_> = (0..17).map(|n| format!("v{n}:1 v{n}=v0")).collect();
    assert_eq!(place(&many[..16].join(" "), &[], &hosts).unwrap(), "1".repeat(16));
    assert_eq!(place(&many.join(" "), &[], &hosts).unwrap(), "2".repeat(17));
    // Growing a group step by step is no way to measure a general host.
    assert!(place("a:2000 b:2001 a=b", &[("a", 1)], &hosts).is_err());
}

#[test]
fn a_may_draws_no_more_together_than_a_group_could_have() {
    let hosts = [(General, 19_000); 2];
    assert_eq!(place("a:2000 b:2000 a~b", &[], &hosts).unwrap(), "00");
    assert_eq!(place("a:2001 b:2000 a~b", &[], &hosts).unwrap(), "01");
}

#[test]
fn a_refusal_is_the_same_whatever_the_hosts_are() {
    let text = "a:1500 b:1500 c:2000 d:1000 a=b";
    let refusal =
        Refusal::NoRoom { vms: vec![name("a"), name("b")], memory_mib: 3000, oversized: false };
    for free in [&[][..], &[100], &[3100], &[3100, 2100], &[2900; 5]] {
        let hosts: Vec<_> = free.iter().map(|free| (General, *free)).collect();
        assert_eq!(place(text, &[], &hosts), Err(refusal.clone()));
    }
    assert!(place(text, &[], &[(General, 3100); 2]).is_ok());
}

#[test]
fn a_placed_vm_never_moves() {
    let hosts = [(General, 3000), (General, 600)];
    assert_eq!(place("a:500 b:500 a=b", &[("a", 1)], &hosts).unwrap(), "11");
    assert!(place("a:500 b:700 a=b", &[("a", 1)], &hosts).is_err());
    assert_eq!(place("a:500 b:500", &[("a", 7)], &hosts).unwrap(), "70");
    assert_eq!(
        place("a:1 b:1 c:1 a=c c=b", &[("a", 0), ("b", 1)], &hosts),
        Err(Refusal::Apart { vms: [name("a"), name("b")] })
    );
}
