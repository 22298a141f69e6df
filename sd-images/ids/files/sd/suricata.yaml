%YAML 1.1
---
default-log-dir: /tmp
classification-file: /etc/suricata/classification.config
reference-config-file: /etc/suricata/reference.config
threshold-file: /dev/null
runmode: workers
# Hyperscan would compile its patterns for long at each start.
mpm-algo: ac
spm-algo: bm
max-pending-packets: 256
stats:
  enabled: no
unix-command:
  enabled: no
logging:
  outputs:
    - console:
        enabled: yes
        format: "%d: %M"
outputs:
  - eve-log:
      enabled: yes
      filetype: unix_stream
      filename: /run/ids-events
      types:
        - alert:
            metadata: no
nfq:
  mode: accept
  fail-open: no
# What cannot be inspected for want of memory is dropped.
exception-policy: drop-packet
host-os-policy:
  linux: [0.0.0.0/0]
defrag:
  memcap: 16mb
  hash-size: 4096
  max-frags: 4096
  prealloc: no
flow:
  memcap: 32mb
  hash-size: 16384
  prealloc: 256
stream:
  memcap: 32mb
  inline: yes
  prealloc-sessions: 256
  # A guest takes Sdom0's word for a checksum, so a wrong one must not hide a packet.
  checksum-validation: no
  # Connections go on after the SD's restart.
  midstream: true
  midstream-policy: ignore
  reassembly:
    memcap: 96mb
    depth: 0
app-layer:
  error-policy: ignore
  protocols:
    http:
      enabled: yes
      libhtp:
        default-config:
          personality: IDS
          request-body-limit: 100kb
          response-body-limit: 100kb
