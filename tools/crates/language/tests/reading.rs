//! What programs mean.

mod common;

use common::{SHOP, accepted, with_vms};
use ssc_language::{Program, nearest};

fn names(program: &Program) -> Vec<&str> {
    program.vms.iter().map(|vm| vm.name.as_str()).collect()
}

fn rules(program: &Program) -> Vec<String> {
    let name = |vm: usize| &program.vms[vm].name;
    let grants =
        program.grants.iter().map(|g| format!("{} {} {}", name(g.sd), name(g.vm), g.rights));
    let backends = program.backends.iter().map(|b| {
        let device = b.device.map_or("all".into(), |device| device.to_string());
        format!("{} {} {} {device} {}", name(b.sd), name(b.vm), b.kind, b.location)
    });
    grants.chain(backends).collect()
}

#[test]
fn the_shop() {
    let shop = accepted(SHOP);
    assert_eq!(names(&shop), ["fw", "ids", "crypt", "scan", "web"]);
    assert_eq!(
        rules(&shop),
        [
            "scan web KERN_MEM,VCPU",
            "crypt web STORAGE all MUST_COLOCATE",
            "ids web NETWORK all MAY_COLOCATE",
            "fw ids NETWORK all MAY_COLOCATE"
        ]
    );
    assert_eq!(shop.groups(), [vec![0], vec![1], vec![2, 3, 4]]);
    let config = shop.vms[0].config.as_ref().unwrap();
    assert_eq!(config.value, "web.nft");
    let later = shop.source.error(config.span, "no such file", "make it");
    assert_eq!((later.line, later.column), (4, 61));
}

/// The sample is released: never change it.
#[test]
fn the_first_program_means_what_it_did() {
    let program = accepted(include_str!("version-1.ssc"));
    assert_eq!(names(&program), ["fw", "crypt", "scan", "shop"]);
    let images: Vec<_> = program.vms.iter().map(|vm| &vm.image.value).collect();
    assert_eq!(images, ["sd:firewall", "sd:crypt", "scan.sd", "web.cfg"]);
    assert_eq!(program.vms[0].config.as_ref().unwrap().value, "rules.nft");
    assert_eq!(
        rules(&program),
        [
            "scan shop KERN_MEM,VCPU",
            "crypt shop STORAGE all MUST_COLOCATE",
            "fw shop NETWORK vif0 MAY_COLOCATE"
        ]
    );
}

#[test]
fn figure_5_of_the_paper() {
    let program = accepted(
        r#"VM webserver_vm; // The web server
        VM empDB_vm; VM memscan_vm; VM enc_vm; VM Snort_vm;
        webserver_vm.name = "MyWebServer";
        webserver_vm.image = ApacheVM.img;
        empDB_vm.name = "db"; empDB_vm.image = db.img;
        memscan_vm.name = "scan"; memscan_vm.image = sd:memscan;
        enc_vm.name = "enc"; enc_vm.image = enc.img;
        Snort_vm.name = "snort"; Snort_vm.image = snort.img;
        GRANT_PRIVILEGE(memscan_vm, webserver_vm, KERN_MEM);
        SET_BACKEND(Snort_vm, webserver_vm, NETWORK, MAY_COLOCATE);
        SET_BACKEND(enc_vm, empDB_vm, NETWORK, MUST_COLOCATE);"#,
    );
    assert_eq!(names(&program), ["scan", "enc", "db", "snort", "MyWebServer"]);
    assert_eq!(program.vms[4].image.value, "ApacheVM.img");
    assert_eq!(program.groups(), [vec![0, 4], vec![1, 2], vec![3]]);
}

#[test]
fn the_shop_as_people_save_and_type_it() {
    let windows = format!("\u{feff}{}", SHOP.replace('\n', "\r\n"));
    let forms: [Vec<u8>; 9] = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
        SHOP.to_lowercase().into(),
        SHOP.replace('"', "'").replace(".image", ".IMAGE").into(),
        SHOP.replace('"', "").replace(' ', "\u{a0}\t").into(),
        SHOP.replace(';', " /* ; */ ;; # it's \"so\n").replace(',', "\n,").into(),
        SHOP.replace("; VM", ",").into(),
        [b"# caf\xe9\n", SHOP.as_bytes()].concat(),
    ];
    for form in forms {
        assert_eq!(accepted(form).diagram().dot(), accepted(SHOP).diagram().dot());
    }
}

#[test]
fn statements_come_in_any_order_and_no_word_is_reserved() {
    let program =
        accepted("GRANT_PRIVILEGE(sd-1, vm, vcpu); vm.image = a; sd-1.image = b; VM vm, sd-1;");
    assert_eq!(rules(&program), ["sd-1 vm VCPU"]);
}

#[test]
fn values_are_kept_as_written() {
    for value in ["../a/b.cfg", "/srv//a#1.cfg", "~/é.cfg", r"vms\new.cfg", "sd:firewall"] {
        for quote in ["", "'", "\""] {
            let program = accepted(format!("VM a; a.image={quote}{value}{quote}/**/;"));
            assert_eq!(program.vms[0].image.value, value);
        }
    }
    assert_eq!(accepted("VM a; a.image = \"it’s; /* a */\";").vms[0].image.value, "it’s; /* a */");
}

#[test]
fn rights_merge_repeats_vanish_and_selectors_override() {
    let program = accepted(with_vms(
        "GRANT_PRIVILEGE(ids, web, kern_mem | USER_MEM, write); GRANT_PRIVILEGE(ids, web, MONITOR);
         SET_BACKEND(fw, web, NETWORK, MAY_COLOCATE); SET_BACKEND(fw, web, NETWORK, MAY_COLOCATE);
         SET_BACKEND(ids, web.VIF1, NETWORK, MUST_COLOCATE);
         SET_BACKEND(ids, web.xvdb, STORAGE, MAY_COLOCATE);",
    ));
    assert_eq!(
        rules(&program),
        [
            "ids web KERN_MEM,USER_MEM,MONITOR,WRITE",
            "fw web NETWORK all MAY_COLOCATE",
            "ids web NETWORK vif1 MUST_COLOCATE",
            "ids web STORAGE xvdb MAY_COLOCATE"
        ]
    );
}

#[test]
fn only_near_words_are_suggested() {
    let choices = ["web", "firewall", "b"];
    assert_eq!(nearest("WBE", choices), Some("web"));
    assert_eq!(nearest("fire", choices), Some("firewall"));
    assert_eq!(nearest("a", choices), None);
    assert_eq!(nearest("database", choices), None);
}
