# shellcheck shell=bash
program run configure verbs/seen verbs/resume
