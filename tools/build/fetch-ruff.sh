#!/bin/bash
# Debian 13 has every linter that we use but this one.
pip install --cert /etc/ssl/certs/ca-certificates.crt --target /out ruff==0.14.0
