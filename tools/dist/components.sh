#!/bin/bash
# Makes /out/components.tsv.
python3 tools/dist/components.py
