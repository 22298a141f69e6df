"""What `make dist` makes, on a machine that has never seen the checkout."""

import csv
import os
import subprocess

import pytest

from rig.lab import BUILD, CHECKOUT, built, run

pytestmark = pytest.mark.full

ENTER = """
    root=$1 dist=$2 script=$3
    for folder in dev proc sys; do mount --rbind /$folder "$root/$folder"; done
    mount --bind "$dist" "$root/mnt"
    exec chroot "$root" env -i HOME=/root PATH=/usr/sbin:/usr/bin bash -euo pipefail -c "$script"
"""
PROGRAMS = ("ssc", "ssc-provider", "ssc-controller", "ssc-lab")


@pytest.fixture(scope="module")
def debian(dist, tmp_path_factory):
    """Runs a script as root of a new Debian 13, where the packages are installed."""
    root = tmp_path_factory.mktemp("debian")
    run(["tar", "--no-same-owner", "-xf", built("users-debian") / "root.tar", "-C", root])
    (root / "dev").mkdir(exist_ok=True)
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]

    def inside(script, **options):
        return run([*unshare, "sh", "-ec", ENTER, "-", root, dist, script], **options)

    inside(f"dpkg --force-unsafe-io -i /mnt/{{{','.join(PROGRAMS)}}}_*.deb")
    inside("dpkg-deb --fsys-tarfile /mnt/ssc-host_*.deb | tar -xC / ./usr/share")
    yield inside
    inside("ssc-lab down --purge")
    subprocess.run(["rm", "-rf", root], check=True)


def test_the_packages_run_the_main_job(debian):
    output = debian("/usr/lib/ssc-lab/examples/demo.sh", timeout=1200).stdout
    for shown in ("PCR 4", "<title>Welcome to nginx!", "mapped no page", "stayed with alice"):
        assert shown in output


@pytest.mark.parametrize(
    "line",
    [
        "ssc volume import",
        "ssc-provider enrol --ek-pin",
        "ssc-controller host",
        "ssc-lab status",
        "sscadm tenant remove",
    ],
)
def test_each_program_has_a_manual_and_completion(debian, line):
    program, *words = line.split()
    assert words[0] in debian(f"man {program}").stdout
    typed = f"""
        set +eu; . /usr/share/bash-completion/completions/{program}
        COMP_WORDS=({line[:-1]}) COMP_CWORD={len(words)}
        $(complete -p {program} | grep -oP '(?<=-F )\\S+') {program} {words[-1][:-1]}
        echo "${{COMPREPLY[@]}}"
    """
    assert debian(typed).stdout.split() == words[-1:]
    keys = f'autoload compinit; compinit; {program}() echo "<$*>"\n{line[:-1]}\t\nexit\n'
    assert f"<{' '.join(words)}" in debian("script -qc 'zsh -f' /dev/null", stdin=keys).stdout


def test_the_reference_values_are_signed_and_are_the_images(debian, dist):
    debian("cd /mnt; sha256sum --check --quiet SHA256SUMS")
    values = (dist / "reference-values.txt").read_text()
    assert debian("ssc-provider measure /mnt/ssc.efi").stdout == values
    assert "Trusting provider build" in debian("ssc trust add /mnt/reference-values.trust").stdout
    assert values.split()[1] in (dist / "reference-values.trust").read_text()
    for image in (BUILD / "release").iterdir():
        assert (dist / "images" / image.name).read_bytes() == image.read_bytes()


def test_the_components_have_versions_and_licences(dist):
    with (dist / "components.tsv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file, dialect="excel-tab")}
    assert all(all(row.values()) for row in rows.values())
    assert rows["xen"]["version"].startswith("4.20.") and rows["linux"]["version"][0].isdigit()
    assert "GPL-2" in rows["suricata"]["licence"] and "Apache-2.0" in rows["libssl-dev"]["licence"]
    assert {"ssc-domb", "serde_json", "systemd", "busybox-static", "qemu"} <= rows.keys()


def test_cargo_installs_ssc_from_git():
    """With none of the build's own settings."""
    cargo = "env -i PATH=/usr/bin CARGO_HOME=/cargo $(env | grep _proxy=) cargo"
    script = f"cd /tmp; {cargo} install --locked --root . --git file:///src ssc && bin/ssc check"
    command = ["python3", "-B", "tools/build", "run", "sh", "-c"]
    said = run([*command, f"{script} /src/examples/memscan.cfg"], cwd=CHECKOUT, timeout=1800).said
    assert "Installed package `ssc" in said
