use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Output;

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, tcgetattr};

use crate::tenant::{Tenant, assert_has, ended, terminal};

fn running() -> Tenant {
    let tenant = Tenant::logged_in();
    tenant.ok("create vm.cfg");
    tenant
}

fn feed(tenant: &Tenant, words: &str, input: &[u8]) -> Output {
    tenant.write("input", input);
    tenant.command(words).stdin(File::open(tenant.path("input")).unwrap()).output().unwrap()
}

#[test]
fn a_pipe_carries_more_than_the_sockets_hold_and_ctrl_bracket_too() {
    let input = b"text\x1d\0\xff\n".repeat(2 << 20);
    let output = feed(&running(), "console vm", &input);
    assert!(output.status.success() && output.stdout == [b"login: ", &input[..]].concat());
}

#[test]
fn a_cut_connection_fails_and_a_vms_end_does_not() {
    let tenant = running();
    assert_has(&ended(&feed(&tenant, "console vm --linger 60", b"%"), 1), "but vm lives");
    assert_has(&ended(&feed(&tenant, "console 3 --linger 60", b"!"), 0), "vm was destroyed");
    assert_has(&ended(&feed(&tenant, "create -c vm.cfg --linger 60", b"!"), 0), "login: !");
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let tenant = running();
    for words in ["list", "list --json", "attest vm", "console vm --linger 60"] {
        let (writer, _) = UnixStream::pair().unwrap();
        let output = tenant.command(words).stdout(std::os::fd::OwnedFd::from(writer)).output();
        assert_eq!(ended(&output.unwrap(), 0), "");
    }
}

#[test]
fn a_terminal_is_raw_until_ctrl_bracket_or_a_signal() {
    let tenant = running();
    let (mut user, program) = terminal();
    let side = || program.try_clone().unwrap();
    let cooked = || tcgetattr(&program).unwrap().local_modes.contains(LocalModes::ICANON);
    let attach = || tenant.command("console vm").stdin(side()).stdout(side()).spawn().unwrap();
    let mut child = attach();
    user.read_exact(&mut [0; b"login: ".len()]).unwrap();
    assert!(!cooked());
    user.write_all(b"\x03").unwrap();
    let mut echo = [0];
    user.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"\x03");
    user.write_all(b"\x1d").unwrap();
    assert!(child.wait().unwrap().success() && cooked());

    let mut child = attach();
    user.read_exact(&mut [0; b"login: ".len()]).unwrap();
    assert!(!cooked());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(!child.wait().unwrap().success() && cooked());
}

#[test]
fn dmesg_filters_escapes_only_for_a_terminal() {
    let tenant = running();
    tenant.host().log = b"a\x1b[2Jb\n".into();
    assert_eq!(tenant.ok("dmesg vm"), "a\x1b[2Jb\n");
    let (mut user, program) = terminal();
    assert!(tenant.command("dmesg vm").stdout(program).status().unwrap().success());
    let mut shown = [0; 2];
    user.read_exact(&mut shown).unwrap();
    assert_eq!(&shown, b"ab");
}
