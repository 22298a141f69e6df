use super::*;
use crate::books::tests::{books, name};
use crate::books::{Member, Move};

/// Each helper as `HOST/NAME`, with the hosts of its peers.
fn helpers(books: &Books) -> String {
    let plan = Plan::of(books);
    let all = plan.helpers.iter().flat_map(|(host, all)| all.iter().map(move |it| (host, it)));
    let show = |(host, (helper, ends)): (&Name, (&Name, &Vec<End>))| {
        let peers: Vec<_> = ends.iter().map(|end| end.peer.0.as_str()).collect();
        format!("{host}/{helper}>{}", peers.join(","))
    };
    all.map(show).collect::<Vec<_>>().join(" ")
}

fn moving(text: &str, member: &str, [from, to]: [&str; 2]) -> Books {
    let members = [(name(member), Member { here: None, there: None, token: None })].into();
    let moving = Some(Move::new(&name(from), &name(to), members));
    let mut books = books(text);
    books.moving = moving;
    books
}

#[test]
fn only_an_sd_on_another_host_needs_a_tunnel() {
    assert_eq!(helpers(&books("web@a:ids,fw ids@a fw@a")), "");
    assert_eq!(helpers(&books("web@a:ids,fw ids@a fw@b")), "a/fw>b b/ssc-hub>a");
    let books = books("web@a:ids,fw db@c:fw ids@b fw@b");
    assert_eq!(helpers(&books), "a/fw>b a/ids>b b/ssc-hub>c,a,a c/fw>b");
    let mut numbers: Vec<_> =
        Plan::of(&books).transits(&name("b")).iter().map(|it| it.number).collect();
    numbers.dedup();
    assert_eq!(numbers.len(), 3);
}

#[test]
fn a_hub_hears_from_a_vms_new_host_only_once_the_move_is_committed() {
    let books = moving("web@a:fw fw@b", "web", ["a", "c"]);
    assert_eq!(helpers(&books), "a/fw>b b/ssc-hub>a c/fw>b");
}

#[test]
fn no_proxy_takes_the_name_of_an_sd_that_is_leaving_or_arriving() {
    assert_eq!(helpers(&moving("web@a:fw fw@a", "fw", ["a", "b"])), "b/ssc-hub>");
    assert_eq!(helpers(&moving("web@a:fw fw@b", "fw", ["b", "a"])), "");
}
