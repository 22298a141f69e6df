//! Why a host is not believed.

use ssc_crypto::{Digest, Nonce, PublicKey};
use ssc_proto::Name;

use crate::statements::Time;
use crate::tpm::Malformed;

/// In the order of the checks. Nothing in a refusal is text that the host chose.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "no trust root: there is nothing to check this host against\n\
         Get your provider's trust file, and run `ssc trust add FILE`."
    )]
    NoTrustRoot,
    #[error(
        "the host's certificate is from an unknown provider\n  \
         provider key  {key}\n\
         Check the address. If this is your provider's key, run `ssc trust add FILE` with its \
         trust file."
    )]
    UnknownProvider { key: PublicKey },
    #[error(
        "the host's certificate is not signed by provider {provider}, as it claims\n\
         Do not use this host; tell the provider."
    )]
    ForgedCertificate { provider: Name },
    #[error(
        "the revocation list of provider {provider} is missing\n\
         Get a new trust file from the provider, and run `ssc trust add FILE`."
    )]
    NoRevocationList { provider: Name },
    #[error(
        "the revocation list of provider {provider} expired on {expired}, and it is now {now}\n\
         Check this machine's clock. Then get a new trust file from the provider, and run \
         `ssc trust add FILE`."
    )]
    RevocationListExpired { provider: Name, expired: Time, now: Time },
    #[error(
        "host {host} is revoked by provider {provider}\n\
         Use another host, or ask the provider to enrol this one again."
    )]
    HostRevoked { provider: Name, host: Name },
    #[error(
        "the host's TPM is not the enrolled one: the quote is not signed by the certified \
         attestation key\n  \
         expected key  {expected}\n\
         Do not use this host until the provider has enrolled its TPM."
    )]
    UnenrolledTpm { expected: Digest },
    #[error("the host's quote is malformed: {0}\nDo not use this host; tell the provider.")]
    MalformedQuote(#[from] Malformed),
    #[error(
        "the quote is replayed: it does not carry the nonce that was just sent\n  \
         expected  {expected}\n  actual    {actual}\n\
         The host, or something on the way to it, gave an old answer; tell the provider."
    )]
    Replayed { expected: Nonce, actual: Nonce },
    #[error(
        "the PCR values that the host reports are not those that its TPM signed\n\
         Do not use this host; tell the provider."
    )]
    MisreportedPcrs,
    #[error(
        "the host's firmware (PCR 0) has changed since it was enrolled\n  \
         expected  {expected}\n  actual    {actual}\n\
         After a firmware update, the provider must enrol the host again."
    )]
    Firmware { expected: Digest, actual: Digest },
    #[error(
        "an EFI driver or option ROM (PCR 2) was added or changed since the host was enrolled\n  \
         expected  {expected}\n  actual    {actual}\n\
         The operator must undo the change, or the provider must enrol the host again."
    )]
    Drivers { expected: Digest, actual: Digest },
    #[error(
        "the host runs release {release}, which is revoked by provider {provider}\n\
         The operator must boot a current release."
    )]
    ReleaseRevoked { provider: Name, release: Name },
    #[error(
        "the EFI image that the host booted (PCR 4) is not a signed release\n\
         {}  actual    {actual}\n\
         If the release is new, run `ssc trust add FILE` with a new trust file. Otherwise do not \
         use this host.",
        releases(.expected)
    )]
    UnsignedImage { expected: Vec<(Name, Digest)>, actual: Digest },
    #[error(
        "domB's key (PCR 12) is not the one recorded at boot, or the record was added to\n  \
         expected  {expected}\n  actual    {actual}\n\
         Do not use this host until the operator has rebooted it."
    )]
    DombKey { expected: Digest, actual: Digest },
}

fn releases(expected: &[(Name, Digest)]) -> String {
    let lines = expected.iter().map(|(name, pcr)| format!("  expected  {pcr} (release {name})\n"));
    let none = || "  expected  none: the provider has no valid release\n".into();
    lines.reduce(|all, line| all + &line).unwrap_or_else(none)
}
