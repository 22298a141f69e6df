/* SPDX-License-Identifier: Apache-2.0 */
/* flood SECONDS: keeps a guest's console and xenstore rings full, from several processes. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <xenstore.h>

int main(int argc, char **argv)
{
    for ( int child = 0; child < 4 && argc == 2; child++ )
    {
        struct xs_handle *xs;
        unsigned int count;

        if ( fork() )
            continue;

        alarm(atoi(argv[1]));
        xs = xs_open(0);
        while ( xs )
            if ( child == 0 )
                printf("%01000d\n", 0);
            else if ( child == 1 )
                xs_write(xs, XBT_NULL, "data/flood", "x", 1);
            else
                free(xs_directory(xs, XBT_NULL, "/local/domain", &count));

        return 1;
    }

    for ( int status; wait(&status) > 0; )
        if ( !WIFSIGNALED(status) )
            return 1;

    return 0;
}
