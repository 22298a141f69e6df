"""Each host's TPM, with an endorsement certificate from the lab's own manufacturer."""

import os
from pathlib import Path

from ssc_lab.build import Build
from ssc_lab.errors import run

SOCKET = "swtpm.sock"


def authority(lab: Path) -> Path:
    """The manufacturer's certificates, root and issuer."""
    return lab / "ek-ca" / "ek-ca.pem"


def manufacture(build: Build, lab: Path, state: Path) -> None:
    ca = authority(lab).parent
    ca.mkdir(mode=0o700, exist_ok=True)
    state.mkdir()
    path = build.path_with(ca / "bin", "swtpm", "swtpm_localca", "swtpm_cert", "certtool")
    (ca / "setup.conf").write_text(
        "create_certs_tool = bin/swtpm_localca\n"
        "create_certs_tool_config = ca.conf\n"
        "create_certs_tool_options = ca.options\n"
    )
    (ca / "ca.conf").write_text(
        "statedir = .\nsigningkey = signkey.pem\nissuercert = issuercert.pem\ncertserial = serial\n"
    )
    (ca / "ca.options").write_text(
        "--platform-manufacturer SSC\n--platform-version 1\n--platform-model lab\n"
    )
    options = [
        *("--tpm2", "--tpm", "bin/swtpm socket", "--tpmstate", os.path.relpath(state, ca)),
        *("--config", "setup.conf", "--create-ek-cert", "--pcr-banks", "sha256", "--lock-nvram"),
    ]
    command = [*build.tool("swtpm_setup"), *options]
    run("make a TPM", command, cwd=ca, env={**os.environ, "PATH": path})
    chain = ("swtpm-localca-rootca-cert.pem", "issuercert.pem")
    authority(lab).write_text("".join((ca / name).read_text() for name in chain))


def command(build: Build) -> list[str]:
    """swtpm, to run in a host's folder."""
    options = ["--tpm2", "--tpmstate", "dir=tpm", "--ctrl", f"type=unixio,path={SOCKET}"]
    return [*build.tool("swtpm"), "socket", *options]
