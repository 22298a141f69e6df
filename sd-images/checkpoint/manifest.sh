# shellcheck shell=bash
program run plug configure verbs/now
