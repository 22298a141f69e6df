# shellcheck shell=bash
program run configure verbs/trace verbs/resume
