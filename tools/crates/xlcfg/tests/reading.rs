//! Files as people write them, and what each must mean.

use std::path::Path;

use ssc_proto::domb::Role;
use ssc_proto::spec::Action;
use ssc_xlcfg::{Boot, Config, Error, Format, Level, MAX_FILE, Service, Source};

const BASE: &str = "name = 'db'\ntype = 'pvh'\nkernel = 'bzImage'\nmemory = 64\n";

fn parse(text: impl AsRef<[u8]>, overrides: &[&str]) -> Result<Config, Error> {
    let overrides: Vec<_> = overrides.iter().map(|text| text.to_string()).collect();
    ssc_xlcfg::parse(Path::new("vms/db.cfg"), text.as_ref(), &overrides)
}

/// `lines` start at line 5.
fn with(lines: &str) -> Config {
    parse(format!("{BASE}{lines}"), &[]).unwrap()
}

#[track_caller]
fn assert_refused(lines: &str, line: usize, words: &str) {
    let error = parse(format!("{BASE}{lines}"), &[]).unwrap_err().to_string();
    assert!(error.starts_with(&format!("vms/db.cfg:{line}: ")), "{error}");
    assert!(error.contains(words), "{error}");
}

#[track_caller]
fn assert_remarks(config: &Config, level: Level, expected: &[&str]) {
    let remarks = config.remarks.iter().filter(|remark| remark.level == level);
    let said: Vec<_> = remarks.map(ToString::to_string).collect();
    assert_eq!(said.len(), expected.len(), "{said:#?}");
    assert!(said.iter().zip(expected).all(|(said, words)| said.contains(words)), "{said:#?}");
}

fn cmdline(config: &Config) -> &str {
    match &config.boot {
        Boot::Kernel { cmdline, .. } => cmdline,
        _ => panic!("no kernel"),
    }
}

#[test]
fn a_plain_file_has_xls_defaults_and_no_remarks() {
    let config = with("ramdisk = '/boot/initrd'; maxmem = 64");
    assert_eq!((config.name.as_str(), config.memory_mib, config.vcpus), ("db", 64, 1));
    assert_eq!((config.on_reboot, config.on_crash), (Action::Restart, Action::Destroy));
    assert!(config.remarks.is_empty());
    let Boot::Kernel { kernel, ramdisk, .. } = config.boot else { panic!("no kernel") };
    assert_eq!(kernel.path, Path::new("vms/bzImage"));
    assert_eq!(ramdisk.unwrap().path, Path::new("/boot/initrd"));
}

/// The sample is released: never change it.
#[test]
fn the_first_file_means_what_it_did() {
    let config = parse(include_str!("version-1.cfg"), &[]).unwrap();
    assert_eq!((config.name.as_str(), config.memory_mib, config.vcpus), ("db", 256, 2));
    assert_eq!((cmdline(&config), config.on_crash), ("console=hvc0", Action::Restart));
    assert!(config.vtpm && config.parkable && config.remarks.is_empty());
    let ([root, data], [public, private]) = (&config.disks[..], &config.vifs[..]) else {
        panic!("it has two of each")
    };
    let image = Source::Image { path: "vms/root.qcow2".into(), format: Some(Format::Qcow2) };
    assert_eq!((&root.source, root.writable), (&image, false));
    assert_eq!((&data.source, data.writable), (&Source::Volume("data".parse().unwrap()), true));
    assert_eq!(data.through, ["crypt", "vault"].map(|name| name.parse().unwrap()));
    assert_eq!(public.through, ["ids", "fw"].map(|name| name.parse().unwrap()));
    assert_eq!(public.mac.unwrap().to_string(), "00:16:3e:00:00:01");
    assert_eq!(public.ip, Some([10, 0, 0, 7].into()));
    assert_eq!(private.network, "back".parse().ok());
}

#[test]
fn every_usual_encoding_and_line_end_reads_alike() {
    let text = format!("# Zoë's\n{BASE}extra = 'é'");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let files: [Vec<u8>; 6] = [
        windows.clone().into(),
        text.replace('\n', "\r").into(),
        wide(&windows, u16::to_le_bytes),
        wide(&windows, u16::to_be_bytes),
        wide(&text, u16::to_le_bytes),
        [b"# Zo\xeb's\n", text.as_bytes()].concat(),
    ];
    for file in files {
        assert_eq!(cmdline(&parse(file, &[]).unwrap()), "é");
    }
    let latin1 = parse([BASE.as_bytes(), b"extra = '\xe9'"].concat(), &[]).unwrap_err();
    assert!(latin1.to_string().contains(":5: this string is not valid text"));
}

#[test]
fn what_is_no_configuration_is_refused_whole() {
    assert!(parse(b"\x7fELF\x02\0\0", &[]).unwrap_err().text.contains("not text"));
    assert!(parse(vec![b'#'; MAX_FILE + 1], &[]).unwrap_err().text.contains("1 MiB"));
    assert!(parse("", &[]).unwrap_err().text.contains("no name"));
}

#[test]
fn strings_numbers_repeats_and_additions_follow_xl() {
    let config = with(
        r#"extra = "a='#;' \"b\" \\ \x41\101\t"; extra += 'c'  # d
           vcpus = 9;; vcpus = "0x10"
           vif = [ '', # first
                   'ip=10.0.0.1'
                   , ]
           vif += [ "" ]
           memory = 0100"#,
    );
    assert_eq!(cmdline(&config), "a='#;' \"b\" \\ AA\tc");
    assert_eq!((config.vcpus, config.vifs.len(), config.memory_mib), (16, 3, 64));
    assert_remarks(&config, Level::Notice, &["octal"]);
}

#[test]
fn mistakes_name_their_line_and_the_fix() {
    assert_refused("\nname = db", 6, "straight quotes");
    assert_refused("name = “db”", 5, "straight quotes");
    assert_refused("name = 'db\n", 5, "close it with '");
    assert_refused("name = 'a b'", 5, "ASCII letters");
    assert_refused("Memory = 5", 5, "write `memory`");
    assert_refused("memory = 2G", 5, "write 2048");
    assert_refused("memory = 1,024", 5, "should end the line");
    assert_refused("memory = 8", 5, "from 32");
    assert_refused("memory += 8", 5, "use `=`");
    assert_refused("vcpus = 99999999999", 5, "from 1 to 128");
    assert_refused("import os", 5, "no Python");
    assert_refused(r"kernel = 'C:\images\k'", 5, "backslash");
    assert_refused("vif = [ ''\n'' ]", 6, "put `,`");
    assert_refused("vif = [ '',\nvcpus = 1", 5, "add `]`");
    assert_refused("vif = 'ip=10.0.0.1'", 5, "is a list");
    assert_refused("vif = \"[ '' ]\"", 5, "remove the quotes");
    assert_refused("name += [ 'x' ]", 5, "a list to a list");
    assert_refused("on_crash = 'explode'", 5, "\"destroy\" or \"restart\"");
    assert_refused(&format!("x = {}", "[".repeat(100_000)), 5, "nested");
    assert_refused(&format!("extra = '{}'", "x".repeat(2048)), 5, "shorten");
}

#[test]
fn overrides_need_no_quotes() {
    let overrides = ["name=db-2", "memory=128; vcpus=2", "extra=a=b c", "extra+=' d'", "vif=['']"];
    let config = parse(BASE, &overrides).unwrap();
    assert_eq!((config.name.as_str(), config.memory_mib, config.vcpus), ("db-2", 128, 2));
    assert_eq!((cmdline(&config), config.vifs.len()), ("a=b c d", 1));
    for bad in ["memory", "vif=['", "vcpus=many"] {
        let error = parse(BASE, &[bad]).unwrap_err().to_string();
        assert!(error.starts_with(&format!("argument `{bad}`: ")), "{error}");
    }
}

#[test]
fn cmdline_replaces_root_and_extra() {
    let old = "root = '/dev/xvda ro'\nextra = 'quiet'\n";
    assert_eq!(cmdline(&with(old)), "root=/dev/xvda ro quiet");
    let config = with(&format!("{old}cmdline = 'single'"));
    assert_eq!(cmdline(&config), "single");
    assert_remarks(&config, Level::Warning, &[":5: `root`", ":6: `extra`"]);
}

#[test]
fn each_setting_that_is_not_honoured_gets_one_warning() {
    let config = with(
        "sdl = 1; sdl = 0\nmaxmem = 128\nvnuma = [ ['size=1'] ]\n\
         vif = [ 'bridge=a', 'bridge=b, ip=10.0.0.1/8 fe80::1' ]\n\
         disk = [ 'a,,xvda,,discard', ',hdc:cdrom,r' ]",
    );
    let named = ["`sdl`", "`maxmem`", "`vnuma`", "`bridge`", "fe80::1", "`discard`", "drive hdc"];
    assert_remarks(&config, Level::Warning, &named);
    assert_eq!(config.vifs[1].ip, Some([10, 0, 0, 1].into()));
    assert_eq!(config.disks.len(), 1);
}

#[test]
fn unsupported_actions_become_the_nearest() {
    let config = with("on_crash = 'coredump-restart'\non_reboot = 'preserve'");
    assert_eq!((config.on_crash, config.on_reboot), (Action::Restart, Action::Destroy));
    assert_remarks(&config, Level::Notice, &["using \"restart\"", "using \"destroy\""]);
}

#[test]
fn pv_guests_and_their_loaders_become_pvh_and_grub() {
    let rest = "name = 'db'; memory = 64; disk = [ 'a,,xvda' ]\nextra = 'quiet'";
    for (first, kind, loader) in [
        ("bootloader = '/usr/bin/pygrub'", "no `type`", "in place of pygrub"),
        ("type = 'pv'; firmware = 'pvgrub64'", "type = \"pv\"", "in place of pvgrub64"),
        ("builder = 'generic'; kernel = '/x/pv-grub-x86_64.gz'", "builder", "in place of pv-grub"),
        ("", "no `type`", "no `kernel`"),
    ] {
        let config = parse(format!("{first}\n{rest}"), &[]).unwrap();
        assert!(matches!(config.boot, Boot::Grub));
        assert_remarks(&config, Level::Notice, &[kind, loader, ":3: `extra` cannot be passed"]);
        assert_remarks(&config, Level::Warning, &[]);
    }
    assert_refused("bootloader = 'pygrub'", 5, "nothing to boot");
    assert_refused("bootloader = 'xenpvnetboot'", 5, "cannot run here");
}

#[test]
fn hvm_is_refused_at_its_line() {
    for line in ["type = 'hvm'", "builder = 'hvm'", "kernel = '/usr/lib/xen/boot/hvmloader'"] {
        assert_refused(line, 5, "only PVH guests are supported");
    }
}

#[test]
fn a_backend_or_a_role_is_never_ignored() {
    assert_eq!(with("vif = [ 'backend=0' ]; disk = [ 'backend=Domain-0,a,,xvda' ]").vifs.len(), 1);
    for (line, chain) in [
        ("vif = [ 'backend=fw' ]", "fw"),
        ("vif = [ 'ip=10.0.0.1, Backend = ids + fw + Domain-0' ]", "ids fw"),
        ("disk = [ 'backend=crypt+vault,a,,xvda' ]", "crypt vault"),
        ("disk = [ 'file:a,xvda,w,backend=crypt' ]", "crypt"),
    ] {
        let config = with(line);
        let disks = config.disks.iter().flat_map(|disk| &disk.through);
        let names = disks.chain(config.vifs.iter().flat_map(|vif| &vif.through));
        assert_eq!(names.map(|name| name.as_str()).collect::<Vec<_>>().join(" "), chain);
    }
    for line in [
        "vif = [ 'backend=' ]",
        "vif = [ 'backend=0+fw' ]",
        "vif = [ 'backend=a,backend=b' ]",
        "vif = [ 'bridge=b backend=fw' ]",
        "disk = [ 'script=x backend=crypt,a,,xvda' ]",
        "disk = [ 'vdev=xvda,target=a,backend=crypt' ]",
        "backend = 'fw'",
    ] {
        assert_refused(line, 5, "ackend");
    }
    assert_refused("role = 'udom0'", 5, "not a role");
    let bare = with("role = 'SD'; vif = [ '' ]");
    assert_eq!((bare.role, bare.vifs.len(), with("").role), (Role::Sd, 1, Role::UdomU));
}

#[test]
fn an_image_makes_a_small_service_domain_that_restarts() {
    for config in [
        parse("name = 'memscan'; image = 'sd:memscan'", &[]),
        parse("name = 'memscan'; kernel = 'SD:memscan'; role = 'sd'; vif = []", &[]),
        ssc_xlcfg::load(Path::new("sd:memscan"), &[]),
    ] {
        let Config { name, role, memory_mib, on_crash, boot, remarks, .. } = config.unwrap();
        assert_eq!((role, memory_mib, on_crash), (Role::Sd, 128, Action::Restart));
        assert!(matches!(boot, Boot::Service(Service::Stock(stock)) if stock == name));
        assert!(remarks.is_empty(), "{remarks:?}");
    }
    let own = parse("name = 'a'; image = 'a.sd'; extra = 'quiet'", &[]).unwrap();
    assert_remarks(&own, Level::Warning, &["`extra` is not honoured"]);
    let Boot::Service(Service::Own(file)) = own.boot else { panic!("no image") };
    assert_eq!(file.path, Path::new("vms/a.sd"));

    assert_refused("image = 'sd:memscan'", 3, "remove `kernel`");
    assert_refused("kernel = 'sd:'", 5, "cannot be a stock image");
    assert_refused("kernel = 'sd:memscan'\nvif = [ '' ]", 6, "no disks or network");
    assert_refused("kernel = 'sd:memscan'\nrole = 'udomu'", 6, "only an SD");
}

#[test]
fn disks_read_in_every_form() {
    let image = |path: &str, format| Source::Image { path: Path::new("vms").join(path), format };
    let volume = || Source::Volume("v".parse().unwrap());
    let (raw, qcow2) = (Some(Format::Raw), Some(Format::Qcow2));
    for (text, source, vdev, writable, cdrom) in [
        ("a.img,raw,xvda,rw", image("a.img", raw), "xvda", true, false),
        ("a.img,,xvdb", image("a.img", None), "xvdb", true, false),
        ("vdev=xvda, access=ro, target=a b,c", image("a b,c", None), "xvda", false, false),
        ("format=qcow2,a,xvda,r", image("a", qcow2), "xvda", false, false),
        ("phy:/dev/vg/a,sda1,w", image("/dev/vg/a", None), "xvda1", true, false),
        ("tap:qcow2:a,d1p2,w", image("a", qcow2), "xvdb2", true, false),
        ("tap2:tapdisk:aio:a,51728,r", image("a", None), "xvdb", false, false),
        ("file:s.iso,hdc:cdrom,w", image("s.iso", None), "xvdc", false, true),
        ("s.iso,,xvdc,cdrom", image("s.iso", None), "xvdc", false, true),
        ("devtype=cdrom,vdev=xvdc,target=s", image("s", None), "xvdc", false, true),
        ("volume:v,raw,xvda,ro", volume(), "xvda", false, false),
        ("volume:v,xvda,w", volume(), "xvda", true, false),
        ("vdev=xvda,target=volume:v", volume(), "xvda", true, false),
    ] {
        let disk = with(&format!("disk = [ '{text}' ]")).disks.remove(0);
        let read = (disk.source, disk.vdev.to_string(), disk.writable, disk.cdrom);
        assert_eq!(read, (source, vdev.into(), writable, cdrom), "{text}");
    }
    assert_remarks(&with("disk = [ 'a,,hdb' ]"), Level::Notice, &["hdb is xvdb"]);
}

#[test]
fn bad_devices_are_refused_at_their_own_line() {
    for (key, item, words) in [
        ("disk", "b", "add vdev="),
        ("disk", "vdev=xvdb", "no target"),
        ("disk", "b,,hda1", "clashes with xvda at vms/db.cfg:5"),
        ("disk", "b,vhd,xvdb", "qemu-img convert"),
        ("disk", "b,,xvdb,w!", "rw or ro"),
        ("disk", "b,,vdb,w", "vdb"),
        ("disk", "b,,xvdb,w,x", "one too many"),
        ("disk", "b,,xvdb,acces=r", "`acces` is unknown"),
        ("disk", "drbd:b,xvdb,w", "not supported"),
        ("disk", "volume:../b,,xvdb", "a name is"),
        ("vif", "mac=00:16:3e:00:00", "six pairs"),
        ("vif", "mac=00:16:3E:00:00:01", "two interfaces"),
        ("vif", "ip=10.0.0", "ip=192"),
    ] {
        let first = if key == "disk" { "a,,xvda" } else { "mac=00:16:3e:00:00:01" };
        assert_refused(&format!("{key} = [ '{first}',\n'{item}' ]"), 6, words);
    }
}

#[test]
fn a_vtpm_is_a_switch_and_xls_list_of_backends_is_not() {
    let switches = ["vtpm = 1", "vtpm = 'Yes'", "vtpm = 0", ""].map(|line| with(line).vtpm);
    assert_eq!(switches, [true, true, false, false]);
    assert_remarks(&with("vtpm = [ 'backend=a' ]"), Level::Warning, &["write `vtpm = 1`"]);
    assert_refused("vtpm = 2", 5, "write 1 or 0");
    assert_refused("vtpm = 1; role = 'sd'", 5, "cannot have a vTPM");
    assert_eq!(["parkable = 1", ""].map(|line| with(line).parkable), [true, false]);
}
