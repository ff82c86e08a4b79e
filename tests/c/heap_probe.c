/* Loaded into a server with LD_PRELOAD, this tells whoever connects to the Unix socket that
 * HEAP_PROBE names how many bytes are allocated. Resident memory is too coarse to show a leak. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int listener;

static void *answer(void *unused)
{
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        const struct mallinfo2 heap = mallinfo2();
        dprintf(client, "%zu", heap.uordblks + heap.hblkhd);
    }
    return unused;
}

__attribute__((constructor)) static void start(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("HEAP_PROBE"));
    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (const struct sockaddr *)&address, sizeof address) || listen(listener, 1))
        abort();

    /* Signals belong to the server's threads. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    if (pthread_create(&thread, NULL, answer, NULL)) abort();
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}
