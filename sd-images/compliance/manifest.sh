# shellcheck shell=bash
mutual
program run configure
