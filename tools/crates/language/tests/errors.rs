//! What is said about programs that are wrong.

mod common;

use std::path::Path;

use common::{SHOP, refused, with_vms};
use ssc_language::{MAX_FILE, load, parse};

#[track_caller]
fn says_only(program: &str, wanted: &[&str]) {
    let errors = refused(program);
    assert_eq!(errors.0.len(), 1, "{program}\n{errors}");
    let said = format!("{} / {}", errors.0[0].text, errors.0[0].help);
    assert!(wanted.iter().all(|part| said.contains(part)), "{wanted:?} is not in\n{errors}");
}

#[test]
fn one_slip_in_the_shop_is_one_error() {
    for (right, wrong, wanted) in [
        ("VM fw;", "VN fw;", "did you mean `VM`?"),
        ("VM fw;", "SD fw;", "declared with `VM`"),
        ("VM fw;", "VM fw", "missing `;`"),
        ("VM fw;", "VM fw,", "expected a variable"),
        ("VM fw;", "VM \"fw\";", "expected a variable"),
        ("VM fw; VM", "VM fw", "`VM web, db;`"),
        ("VM fw;", "", "declare it with `VM fw;`"),
        ("VM fw;", "VM fw; VM fw;", "declared twice, first on line 2"),
        ("VM scan;", "VM scan", "missing `;`"),
        ("// A guarded", "A VM for a", "a comment starts with `//`"),
        ("// A guarded", "/* A guarded", "never closed"),
        ("web.image", "wbe.image", "did you mean `web`?"),
        ("web.image", "Web.image", "case-sensitive"),
        ("web.image", "web.imgae", "did you mean `image`?"),
        ("web.image", "web image", "cannot start with `web`"),
        ("web.image =", "web.image", "expected `=`"),
        ("web.image =", "web.image ==", "expected a value"),
        ("web.name", "web.memory", "name, image, config"),
        ("fw.config", "fw.image", "set twice, first on line 4"),
        ("web.image = \"web.cfg\";", "", "`web` has no image"),
        ("\"web.cfg\";", "", "expected a value"),
        ("\"web.cfg\";", "web.cfg", "missing `;`"),
        ("\"web.cfg\"", "my web.cfg", "quotes"),
        ("\"web.cfg\"", "...", "placeholder"),
        ("\"web.cfg\"", "''", "empty"),
        ("\"web.cfg\"", "“web.cfg”", "typographic"),
        ("\"web.cfg\"", "\"web.cfg”", "typographic"),
        ("\"web.cfg\"", "\"web.cfg", "never closed"),
        ("\"web\";", "\"web;", "never closed"),
        ("\"web\";", "\"web\",", "end the statement with `;`"),
        ("\"web\"", "\"my web\"", "cannot be a VM's name"),
        ("\"fw\"", "\"web\"", "VM `web` has it too, on line 3"),
        ("GRANT_PRIVILEGE", "GRANT_PRIVILEDGE", "did you mean `GRANT_PRIVILEGE`?"),
        ("GRANT_PRIVILEGE", "ALLOW", "GRANT_PRIVILEGE, SET_BACKEND"),
        ("KERN_MEM", "KERNEL_MEM", "did you mean `KERN_MEM`?"),
        ("KERN_MEM", "\"KERN_MEM\"", "no quotes"),
        (", KERN_MEM", "", "at least one right"),
        ("KERN_MEM);", "KERN_MEM", "expected `,` or `)`"),
        ("KERN_MEM);", "KERN_MEM)", "missing `;`"),
        ("(scan, web", "(scan web", "expected `,` or `)`"),
        ("(scan, web", "(scan, web.vif0", "only the second argument"),
        ("(scan, web", "(scan, scan", "over itself"),
        ("(scan, web", "(scan, crypt", "line 10 makes a service domain"),
        ("(crypt, web", "(crypt, crypt", "backend of itself"),
        ("(crypt, web", "(crypt, web.vif0", "the rule is for STORAGE"),
        ("(crypt, web", "(crypt, web.sdb", "did you mean `xvdb`?"),
        ("(ids, web", "(ids, web.vif8", "vif0 to vif7"),
        ("STORAGE", "STORGE", "did you mean `STORAGE`?"),
        ("MUST_COLOCATE", "MUST_COLLOCATE", "did you mean `MUST_COLOCATE`?"),
        (", MUST_COLOCATE", "", "needs a location"),
        ("STORAGE, MUST_COLOCATE", "MUST_COLOCATE, STORAGE", "comes before"),
        ("(fw, ids", "(fw, web", "`ids` on line 11 and `fw` on line 12"),
    ] {
        says_only(&SHOP.replacen(right, wrong, 1), &[wanted]);
    }
}

#[test]
fn all_errors_come_in_one_run_and_in_order() {
    let errors = refused(
        "VM a, b, c\na.image = x;\nb.imag = y;\nGRANT_PRIVILEGE(a, d, KERN)\n\
         SET_BACKEND(a, b, NETWORK, MAYBE);\nSET_BACKEND(b, a,\nVM a;\nSET_BACKEND(b, a, NET, MAY_COLOCATE);",
    );
    let lines: Vec<_> = errors.0.iter().map(|error| error.line).collect();
    assert_eq!(lines, [1, 1, 3, 4, 4, 4, 5, 6, 7, 8, 8], "{errors}");
}

#[test]
fn a_cycle_names_its_path_and_lines() {
    let sample = "VM a; VM b;\na.name = 'a'; a.image = 'sd:firewall';\n\
                  b.name = 'b'; b.image = 'sd:firewall';\n\
                  SET_BACKEND(a, b, NETWORK, MAY_COLOCATE);\nSET_BACKEND(b, a, NETWORK, MAY_COLOCATE);";
    says_only(sample, &["a -> b -> a (line 4, line 5)"]);
    let grants = "GRANT_PRIVILEGE(fw, ids, vCPU);\nGRANT_PRIVILEGE(ids, fw, vCPU);\n\
                  SET_BACKEND(fw, ids, STORAGE, MAY_COLOCATE);";
    says_only(&with_vms(grants), &["fw -> ids -> fw (line 2, line 4, line 3)"]);
    let eight = ["web, fw", "fw, web", "fw, ids", "ids, fw"]
        .map(|pair| format!("GRANT_PRIVILEGE({pair}, vCPU);\n"));
    assert_eq!(refused(with_vms(&eight.concat())).0.len(), 2);
}

#[test]
fn a_device_has_one_backend_and_one_location() {
    let first = "SET_BACKEND(fw, web.xvda, STORAGE, MAY_COLOCATE);\n";
    for (second, wanted) in [
        ("SET_BACKEND(ids, web.xvda, STORAGE, MAY_COLOCATE);", "two backends"),
        ("SET_BACKEND(ids, web.xvda1, STORAGE, MAY_COLOCATE);", "two backends"),
        ("SET_BACKEND(fw, web.xvda, STORAGE, MUST_COLOCATE);", "two locations"),
    ] {
        says_only(&with_vms(&format!("{first}{second}")), &[wanted, "line 2", "line 3"]);
    }
}

#[test]
fn other_files_are_refused_briefly() {
    says_only("", &["empty"]);
    says_only("// nothing yet\n;", &["empty"]);
    says_only("name = \"web\"\nmemory = 512\ndisk = ['a.img,raw,xvda,rw']\n", &["xl.cfg"]);
    says_only("\x7fELF\0\0", &["not text"]);
    says_only(&" ".repeat(MAX_FILE + 1), &["over the limit"]);
    says_only("VM _a; _a.image = x;", &["add `_a.name"]);
    let unread = |file: &str| load(Path::new(file)).unwrap_err().to_string();
    assert!(unread("/dev/zero").contains("over the limit"));
    assert!(unread("absent.ssc").starts_with("absent.ssc: cannot be read"));
}

#[test]
fn the_caret_is_under_the_fault() {
    assert_eq!(
        refused("\u{feff}VM a;\ta.image = '日本'; /*\x1b*/ a.nme = b;").to_string(),
        "t.ssc:1:31: unknown property `nme`\n    \
         VM a;    a.image = '日本'; /*\u{fffd}*/ a.nme = b;\n    \
         \x20                                  ^^^\n\
         help: did you mean `name`?"
    );
    let padding = "é".repeat(5000);
    let errors = refused(format!("VM a; a.image = x; /*{padding}*/ a.nme = b; /*{padding}*/"));
    assert_eq!(errors.0[0].column, 5027);
    let shown = errors.to_string();
    let lines: Vec<Vec<char>> = shown.lines().map(|line| line.chars().collect()).collect();
    let caret = lines[2].iter().position(|c| *c == '^').unwrap();
    assert_eq!(lines[1][caret..caret + 3], ['n', 'm', 'e']);
    assert!(lines[1].len() < 140);
}

#[test]
fn no_damage_to_one_character_panics_or_drops_a_vm() {
    for (at, _) in SHOP.char_indices() {
        for patch in ["", ";", "\n", "\"", "“", "(", ".", "=", ",", "/*", "\x07", "é", " VM "] {
            let text = format!("{}{patch}{}", &SHOP[..at], &SHOP[at + 1..]);
            match parse(Path::new("t.ssc"), text.as_bytes()) {
                Ok(program) => assert_eq!(program.vms.len(), 5, "{text}"),
                Err(errors) => {
                    assert!(!errors.to_string().contains(|c: char| c.is_control() && c != '\n'));
                    assert!(errors.0.iter().all(|error| !error.help.is_empty()));
                }
            }
        }
    }
}
