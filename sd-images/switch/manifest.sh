# shellcheck shell=bash
shell
debian /usr/bin/ovs-vsctl /usr/bin/ovs-appctl /usr/bin/ovsdb-tool /usr/sbin/ovsdb-server
debian /usr/lib/openvswitch-switch/ovs-vswitchd /usr/share/openvswitch/vswitch.ovsschema
# BusyBox's own ip knows neither WireGuard nor GRE.
debian /usr/bin/wg /usr/sbin/ip
program
