/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Runs one page of code, after printing where that is. Then it prints "ran".
 *
 *   rewriter             a page of its own
 *   rewriter anonymous   code that it has written into anonymous memory
 *   rewriter again       its own page, which it has run and then changed
 *   rewriter itself      its own page, which writes a byte of itself back unchanged
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE 4096
#define RWX (PROT_READ | PROT_WRITE | PROT_EXEC)

void own_page(void), write_back(void);
extern volatile char spare[];

asm(".text; .balign 4096\n"
    "own_page: ret\n"
    "write_back: orb $0, spare(%rip); ret\n"
    "spare: .ascii \"spare bytes\"; .balign 4096");

int main(int argc, char **argv)
{
    const char *verb = argc > 1 ? argv[1] : "";
    void (*code)(void) = own_page;

    if ( mprotect(own_page, PAGE, RWX) )
        return 1;

    if ( !strcmp(verb, "anonymous") )
        /* A lone `ret` would not do: that is the last page of code of some libraries. */
        code = memset(mmap(NULL, PAGE, RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0xc3, 64);
    else if ( !strcmp(verb, "again") )
    {
        /* The first write makes the page private, so that the second is to a frame that has run. */
        spare[0] = spare[0];
        own_page();
        spare[0]++;
    }
    else if ( !strcmp(verb, "itself") )
        code = write_back;

    printf("at %p\n", code);
    fflush(stdout);
    code();
    puts("ran");

    return 0;
}
