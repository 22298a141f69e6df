//! The ACPI tables of a machine that has processors, perhaps a TPM, and nothing else.
//!
//! The acpi_tables crate would do this, but needs a newer Rust than Debian 13 has.

use ssc_xen::device;

const OEM: &[u8] = b"Xen   ";
const HEADER: usize = 36;
const ROOT_POINTER: usize = 36;
const LOCAL_APIC: u32 = 0xfee0_0000;
/// A Linux kernel that GRUB started knows from these that it is PVH.
const NO_VGA_NO_CMOS_CLOCK: u16 = (1 << 2) | (1 << 5);
const HARDWARE_REDUCED: u32 = 1 << 20;

/// The tables as they lie at `base`, the root pointer first.
pub fn tables(base: u64, vcpus: u32, has_tpm: bool) -> Vec<u8> {
    let mut bytes = vec![0; ROOT_POINTER];
    let mut place = |table: Vec<u8>| {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        let address = base + bytes.len() as u64;
        bytes.extend(table);
        address.to_le_bytes()
    };
    let dsdt = place(table(b"DSDT", 2, &if has_tpm { tpm_device() } else { Vec::new() }));
    let mut entries = vec![place(fadt(dsdt)), place(madt(vcpus))];
    entries.extend(has_tpm.then(|| place(tpm2())));
    let xsdt = place(table(b"XSDT", 1, entries.as_flattened()));
    bytes[..ROOT_POINTER].copy_from_slice(&root_pointer(xsdt));
    bytes
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_sub(*byte))
}

fn root_pointer(xsdt: [u8; 8]) -> Vec<u8> {
    let length = (ROOT_POINTER as u32).to_le_bytes();
    let mut bytes = [b"RSD PTR \0", OEM, &[2, 0, 0, 0, 0], &length, &xsdt, &[0; 4]].concat();
    bytes[8] = checksum(&bytes[..20]);
    bytes[32] = checksum(&bytes);
    bytes
}

fn table(signature: &[u8; 4], revision: u8, body: &[u8]) -> Vec<u8> {
    let length = ((HEADER + body.len()) as u32).to_le_bytes();
    let makers = b"SSC PVH \x01\0\0\0SSC \x01\0\0\0";
    let mut bytes = [&signature[..], &length, &[revision, 0], OEM, makers, body].concat();
    bytes[9] = checksum(&bytes);
    bytes
}

fn fadt(dsdt: [u8; 8]) -> Vec<u8> {
    let mut whole = [0; 276];
    whole[109..111].copy_from_slice(&NO_VGA_NO_CMOS_CLOCK.to_le_bytes());
    whole[112..116].copy_from_slice(&HARDWARE_REDUCED.to_le_bytes());
    whole[140..148].copy_from_slice(&dsdt);
    table(b"FACP", 6, &whole[HEADER..])
}

fn madt(vcpus: u32) -> Vec<u8> {
    // An enabled local APIC. Xen gives vCPU n the APIC id 2n.
    let processor = |vcpu: u8| [0, 8, vcpu, 2 * vcpu, 1, 0, 0, 0];
    let mut body = [LOCAL_APIC.to_le_bytes(), [0; 4]].concat();
    body.extend((0..vcpus as u8).flat_map(processor));
    table(b"APIC", 4, &body)
}

/// In AML: `Device (\_SB.TPM) { Name (_HID, "MSFT0101") Name (_CRS, Memory32Fixed (...)) }`.
fn tpm_device() -> Vec<u8> {
    let package = |opcode: &[u8], body: Vec<u8>| [opcode, &[body.len() as u8 + 1], &body].concat();
    let [base, size] = [device::BASE, device::SIZE].map(u32::to_le_bytes);
    let range =
        package(b"\x11", [&b"\x0a\x0e\x86\x09\0\x01"[..], &base, &size, b"\x79\0"].concat());
    package(b"\x5b\x82", [&b"\\._SB_TPM_\x08_HID\x0dMSFT0101\0\x08_CRS"[..], &range].concat())
}

fn tpm2() -> Vec<u8> {
    const COMMAND_RESPONSE_BUFFER: u32 = 7;
    let control_area = (u64::from(device::BASE) + 0x40).to_le_bytes();
    let body = [&[0; 4][..], &control_area, &COMMAND_RESPONSE_BUFFER.to_le_bytes(), &[0; 12]];
    table(b"TPM2", 4, &body.concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::ACPI;

    #[test]
    fn the_largest_machine_fits_and_every_checksum_holds() {
        let tables = tables(ACPI.start, 128, true);
        assert!(tables.len() as u64 <= ACPI.end - ACPI.start);
        assert_eq!(checksum(&tables), 0);
        assert_eq!(table(b"DSDT", 2, &[]).len(), HEADER);
    }
}
