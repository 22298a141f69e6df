# Loads what `export` gave. It reads conntrack's plain listing, since `--output save` leaves out
# marks, and writes lines for GRE and SCTP that do not load.
BEGIN {
    # Both start now, since the guests are paused when the state comes.
    rules = "exec nft -f -"
    flows = "exec conntrack --load-file -"
    printf "" | rules
    printf "" | flows
    count = split("src dst sport dport srckey dstkey mark", names)
    for (i = 1; i <= count; i++) option[names[i]] = "--" names[i]
    needs["sctp"] = " --state NONE --orig-vtag 0 --reply-vtag 0"
    needs["dccp"] = " --state NONE --role client"
}

# A state that names no version has the first.
NR == 1 && /^# version / && $3 != 1 {
    print "format version " $3 " needs another release of SSC" > "/dev/stderr"
    is_unknown = 1
    exit
}

!has_rules && $0 == "# connections" { has_rules = 1; next }
!has_rules { print | rules; next }

# PROTOCOL NUMBER TIMEOUT [STATE] KEY=VALUE..., of which the second tuple follows from the first.
{
    line = "-A -p " $2 " -t " ($3 + 1) needs[$1] ($1 == "tcp" ? " --state " $4 : "")
    line = line " -u " (/UNREPLIED/ ? "UNSET" : /ASSURED/ ? "SEEN_REPLY,ASSURED" : "SEEN_REPLY")
    split("", seen)
    for (i = 4; i <= NF; i++) {
        if (split($i, pair, "=") != 2 || seen[pair[1]]++) continue
        if (pair[1] in option) line = line " " option[pair[1]] " " pair[2]
        else if (pair[1] ~ /^(type|code|id)$/) line = line " --" $1 "-" pair[1] " " pair[2]
    }
    print line | flows
}

END { exit close(rules) || close(flows) || is_unknown }
