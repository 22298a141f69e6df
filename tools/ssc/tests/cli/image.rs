//! `sd build`, with a stand-in for mmdebstrap. cpio itself unpacks the result.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use crate::tenant::{Tenant, assert_has, ended};

const MMDEBSTRAP: &str = r#"#!/bin/sh
echo "$@" >asked
case $* in *absent*) echo 'E: Unable to locate package absent' >&2 && exit 25 ;; esac
PATH=/usr/bin:/bin exec tar -C debian -c .
"#;

fn builder() -> Tenant {
    let tenant = Tenant::logged_in();
    tenant.write("tools/mmdebstrap", MMDEBSTRAP);
    tenant.write("debian/usr/bin/busybox", "#!/bin/sh\necho env; echo grep; echo sh");
    tenant.write("debian/usr/bin/grep", "GNU");
    tenant.write("debian/usr/share/doc/grep/NEWS", "");
    fs::set_permissions(tenant.path("tools/mmdebstrap"), Permissions::from_mode(0o755)).unwrap();
    fs::hard_link(tenant.path("debian/usr/bin/grep"), tenant.path("debian/usr/bin/egrep")).unwrap();
    symlink("usr/bin", tenant.path("debian/bin")).unwrap();
    tenant
}

#[track_caller]
fn build(tenant: &Tenant, words: &str, status: i32) -> String {
    let mut command = tenant.command(&format!("sd build {words}"));
    ended(&command.env("PATH", tenant.path("tools")).output().unwrap(), status)
}

#[test]
fn a_folder_as_people_type_it_becomes_an_image() {
    let tenant = builder();
    tenant.write("my/packages.txt", "\u{feff}# tools\r\nGrep, jq # JSON\r\n\r\nbusybox\r\n");
    tenant.write("my/run", "\u{feff}\r\n#!/usr/bin/env sh\r\nwatch\r\n");
    tenant.write("my/verbs/count", "echo 1\r\n");
    tenant.write("my/verbs/count~", "");
    tenant.write("my/files/bin/tool", "#!/bin/sh\r\n");
    tenant.write("my/files/etc/data", "a\r\n");
    tenant.write("my/files/big", vec![1; 20 << 20]);
    tenant.write("my/run.sh", "");
    assert_has(&build(&tenant, "my/", 0), "warning: my/run.sh is left out");
    let read = |name: &str| fs::read_to_string(tenant.path(name)).unwrap();
    assert_has(&read("asked"), "busybox-static,grep,jq trixie");

    let mut unpack = Command::new("sh");
    unpack.args(["-ec", "mkdir out; zstd -dc <my.sd | cpio -iD out"]).current_dir(tenant.path(""));
    ended(&unpack.output().unwrap(), 0);
    for (file, contents, runs) in [
        ("out/sd/run", "#!/usr/bin/env sh\nwatch\n", true),
        ("out/sd/verbs/count", "#!/bin/sh\necho 1\n", true),
        ("out/usr/bin/tool", "#!/bin/sh\n", true),
        ("out/etc/data", "a\r\n", false),
        ("out/bin/grep", "GNU", false),
        ("out/bin/egrep", "GNU", false),
    ] {
        let mode = tenant.path(file).metadata().unwrap().mode();
        assert_eq!((read(file).as_str(), mode & 0o100 != 0), (contents, runs), "{file}");
    }
    assert!(tenant.path("out/bin/sh").read_link().unwrap().ends_with("busybox"));
    assert!(
        !tenant.path("out/usr/share/doc").exists() && !tenant.path("out/sd/verbs/count~").exists()
    );

    build(&tenant, "my -o again", 0);
    assert!(fs::read(tenant.path("again")).unwrap() == fs::read(tenant.path("my.sd")).unwrap());
    tenant.write("my.cfg", "name = 'my'; image = 'my.sd'");
    assert_has(&tenant.ok("check my.cfg memory=64"), "may not fit");
    tenant.ok("create my.cfg");
    assert_eq!(tenant.json("list")[0]["memory_mib"], 128 + 48);
    tenant.fails("check my.cfg image=my", "`ssc sd build` it first");
    tenant.fails("check my.cfg image=kernel", "not an initramfs");
    tenant.write("cut", &fs::read(tenant.path("my.sd")).unwrap()[..600]);
    tenant.fails("check my.cfg image=cut", "not a whole one");
}

#[test]
fn a_mistake_is_named_and_leaves_the_old_image() {
    let tenant = builder();
    tenant.write("my.sd", "old");
    assert_has(&build(&tenant, "my", 1), "cannot read the folder my");
    tenant.write("my/packages.txt", "");
    assert_has(&build(&tenant, "my", 1), "nothing to run");
    tenant.write("my/run", "true");
    for (file, contents, expected) in [
        ("my/packages.txt", "jq\n./local.deb", "packages.txt:2:"),
        ("my/packages.txt", "absent", "Unable to locate package absent"),
        ("my/verbs/a b", "true", "rename my/verbs/a b"),
        ("my/verbs/a", "#!/bin/bash", "needs /bin/bash"),
        ("my/verbs/a", "#!/usr/bin/env -S python3 -u", "needs python3"),
        ("my/verbs/a", "\0\0\0", "neither a program nor text"),
        ("my/files/usr", "", "is a folder in the image"),
        ("my/files/init", "", "replaced by the agent"),
    ] {
        tenant.write(file, contents);
        assert_has(&build(&tenant, "my", 1), expected);
        assert_eq!(fs::read(tenant.path("my.sd")).unwrap(), b"old");
        fs::remove_file(tenant.path(file)).unwrap();
    }
    build(&tenant, "my", 0);
    fs::remove_file(tenant.path("tools/mmdebstrap")).unwrap();
    assert_has(&build(&tenant, "my", 1), "apt-get install mmdebstrap");
}
