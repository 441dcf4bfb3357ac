/* With an argument it prints who and where it is. With none it serves that on port 8080, with a count of requests. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **arguments) {
    char facts[4096], request[4096];
    snprintf(facts, sizeof facts, "%d:%d %s %s", getuid(), getgid(), getcwd(NULL, 0), getenv("GREETING"));
    if (count > 1) return puts(facts) < 0;
    struct sockaddr_in address = {AF_INET, htons(8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    puts("warming up");
    fflush(stdout);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) return 1;
    for (int served = 1;; served++) {
        int peer = accept(listener, NULL, NULL);
        read(peer, request, sizeof request);
        puts("asked");
        fflush(stdout);
        dprintf(peer, "HTTP/1.0 %d X\r\n\r\n%s %d", served < 3 ? 503 : 200, facts, served);
        close(peer);
    }
}
