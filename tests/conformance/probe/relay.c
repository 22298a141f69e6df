/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A Udom0 or an MTSD has no shell, so its probe takes requests through xenstore.
 * Sdom0 writes "VERB TARGET" to a node of its own, and the probe replaces that with
 * "=" and the answer.
 */
#include "probe.h"

#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include <xenstore.h>

static struct xs_handle *store;
static char node[64];

static void meet(const char *domid)
{
    snprintf(node, sizeof(node), "/local/domain/0/conformance-%s", domid);
}

static void put(const char *text)
{
    if ( !xs_write(store, XBT_NULL, node, text, strlen(text)) )
        err(1, "cannot write %s", node);
}

/* It polls, since the static libxenstore cannot mix watches with requests. */
static char *await(bool an_answer)
{
    for ( ; ; )
    {
        char *text = xs_read(store, XBT_NULL, node, NULL);

        if ( text && *text && (*text == '=') == an_answer )
            return text;
        free(text);
        usleep(150000);
    }
}

int serve(void)
{
    char *domid;

    /* The real init mounts /dev. */
    while ( access("/dev/xen/hypercall", F_OK) || !(store = xs_open(0)) )
        usleep(200000);
    if ( !(domid = xs_read(store, XBT_NULL, "domid", NULL)) )
        err(1, "cannot read this domain's id");
    meet(domid);

    for ( ; ; )
    {
        char *request = await(false), *name = request, *verb = strsep(&name, " "), *reply;
        size_t size;
        FILE *out = open_memstream(&reply, &size);

        fputc('=', out);
        answer(verb, name, out);
        fclose(out);
        put(reply);
        free(reply);
        free(request);
    }
}

int ask(const char *domid, const char *verb, char **names)
{
    struct xs_permissions access[] = { { 0, XS_PERM_NONE },
                                       { atoi(domid), XS_PERM_READ | XS_PERM_WRITE } };

    if ( !(store = xs_open(0)) )
        err(1, "cannot open xenstore");
    meet(domid);
    put("");
    if ( !xs_set_permissions(store, XBT_NULL, node, access, 2) )
        err(1, "cannot share %s", node);

    for ( ; *names; names++ )
    {
        char request[128], *reply;

        snprintf(request, sizeof(request), "%s %s", verb, *names);
        put(request);
        reply = await(true);
        fputs(reply + 1, stdout);
        free(reply);
    }

    return 0;
}
