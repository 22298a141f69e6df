//! Attestation from end to end: the real `ssc-provider`, tpm2-tools and swtpm.

/// Asserts a refusal's variant, and that its first line names the cause.
macro_rules! assert_refused {
    ($verdict:expr, $variant:ident, $cause:expr) => {{
        let refusal = $verdict.unwrap_err();
        assert!(matches!(refusal, ssc_attest::Refusal::$variant { .. }), "{refusal}");
        assert!(refusal.to_string().lines().next().unwrap().contains($cause), "{refusal}");
    }};
}

mod enrolment;
mod files;
mod frozen;
mod login;
mod rig;
