#!/bin/bash
# The tests read core dumps with it. Debian 13 does not have it.
pip install --cert /etc/ssl/certs/ca-certificates.crt --target /out \
    volatility3==2.28.2 pefile==2024.8.26
