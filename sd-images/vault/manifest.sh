# shellcheck shell=bash
program plug
