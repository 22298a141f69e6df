//! EFI images, trust files and the provider's own state.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ssc_attest::authenticode::{self, ImageError};
use ssc_attest::{Trust, TrustError};
use ssc_crypto::Digest;

use crate::rig::{Provider, image};

#[test]
fn the_image_hash_agrees_with_virt_firmware() {
    let oracle = "import sys, pefile; from virt.peutils import pesign; \
                  print(pesign.pe_authenticode_hash(pefile.PE(sys.argv[1])).hex())";
    let file = tempfile::NamedTempFile::new().unwrap();
    // Sizes are multiples of 8, since virt-firmware pads as a signer does, and firmware does not.
    let mut signed = [image(1), vec![7; 64], vec![9; 16]].concat();
    signed[232..240].copy_from_slice(&[0x40, 4, 0, 0, 16, 0, 0, 0]);
    for image in [image(1), [image(1), vec![7; 64]].concat(), signed] {
        fs::write(&file, &image).unwrap();
        let output =
            Command::new("python3").args(["-c", oracle]).arg(file.path()).output().unwrap();
        let expected: Result<Digest, _> = String::from_utf8_lossy(&output.stdout).parse();
        assert_eq!(Ok(authenticode::hash(&image).unwrap()), expected, "{output:?}");
    }
}

#[test]
fn every_byte_of_an_image_counts_but_its_checksum_and_signature_entry() {
    let good = authenticode::hash(&image(1));
    let changed = |at: usize, mask: u8| {
        let mut image = image(1);
        image[at] ^= mask;
        authenticode::hash(&image)
    };
    let unnoticed: Vec<_> = (0..1024).filter(|&at| changed(at, 0xff) == good).collect();
    assert_eq!(unnoticed, [152, 153, 154, 155, 232, 233, 234, 235]);
    assert!((0..1024).all(|length| authenticode::hash(&image(1)[..length]).is_err()));
    assert_eq!(changed(156, 1), Err(ImageError::NotEfi));
    assert_eq!(changed(349, 3), Err(ImageError::Layout));
}

#[test]
fn a_trust_file_survives_an_editor_but_not_an_edit() {
    let text = String::from_utf8(Provider::new("acme").export()).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), windows.as_bytes(), &utf16] {
        assert_eq!(Trust::default().add(file).unwrap().provider.as_str(), "acme");
    }

    let mut trust = Trust::default();
    assert!(matches!(trust.add(text.replace("r1", "r2").as_bytes()), Err(TrustError::Altered(_))));
    let future = text.replace("\"version\": 1", "\"version\": 2");
    assert!(trust.add(future.as_bytes()).unwrap_err().to_string().contains("version 2"));
    assert!(matches!(trust.add(&text.as_bytes()[..99]), Err(TrustError::Unreadable(_))));
    assert!(trust.is_empty());
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    Provider(tempfile::tempdir().unwrap()).refuses("list", "run `ssc-provider init`");
    let provider = Provider::new("acme");
    provider.run("revoke release r1").unwrap();
    fs::write(provider.path("other.efi"), image(2)).unwrap();
    fs::write(provider.path("short.efi"), &image(2)[..600]).unwrap();
    let files = ["home/key.pem", "home/records.json"].map(|name| provider.path(name));
    let state = || files.each_ref().map(|file| fs::read(file).unwrap());
    let before = state();

    provider.refuses("init", "already holds a provider");
    provider.refuses("sign-release absent.efi", "cannot read absent.efi");
    provider.refuses("sign-release short.efi", "cut short");
    provider.refuses("sign-release home/key.pem", "not a PE file");
    provider.refuses("sign-release ssc.efi", "revoked for good");
    provider.refuses("sign-release other.efi --name r1", "choose another name");
    provider.refuses("revoke release r9", "no release");
    provider.refuses("revoke host h9", "no host");
    provider.refuses("export-trust home/key.pem", "the provider's own state");
    assert_eq!(state(), before);
    assert_eq!(fs::metadata(&files[0]).unwrap().permissions().mode() & 0o777, 0o600);

    provider.run("sign-release other.efi").unwrap();
    let listing: serde_json::Value =
        serde_json::from_str(&provider.run("list --json").unwrap()).unwrap();
    assert_eq!(listing["releases"][0]["revoked"], true);
    assert_eq!(listing["releases"][1]["revoked"], false);
}
