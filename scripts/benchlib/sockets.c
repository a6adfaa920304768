/* Traffic from ordinary sockets, as applications make it. Every mode stops by itself.
 *
 *   sockets serve PORT SECONDS            echoes TCP bytes, and counts UDP datagrams
 *   sockets rr  ADDRESS PORT SECONDS      one connection; prints the median round trip in microseconds
 *   sockets crr ADDRESS PORT SECONDS      a connection for each exchange; prints exchanges a second
 *   sockets udp ADDRESS PORT SECONDS      64-byte frames; prints datagrams delivered a second
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BURST = 32, PAYLOAD = 18, MAX_SAMPLES = 1 << 22, COUNT_REQUEST = 'c' };

static void need(int holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int dial(int type, struct sockaddr_in to)
{
    struct timeval patience = {.tv_sec = 5};
    int fd = socket(AF_INET, type, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    need(connect(fd, (void *)&to, sizeof to) == 0, "connect");
    return fd;
}

static void exchange(int fd)
{
    char byte = 0;
    need(write(fd, &byte, 1) == 1 && read(fd, &byte, 1) == 1, "exchange");
}

static void fill(struct mmsghdr *messages, struct iovec *buffer)
{
    for (int i = 0; i < BURST; i++)
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = buffer, .msg_iovlen = 1}};
}

static void answer(int fd, uint64_t count)
{
    char byte;
    while (read(fd, &byte, 1) == 1)
        if ((byte == COUNT_REQUEST ? write(fd, &count, sizeof count) : write(fd, &byte, 1)) < 0)
            break;
    close(fd);
}

static void serve(int port)
{
    struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(port)};
    int tcp = socket(AF_INET, SOCK_STREAM, 0), udp = socket(AF_INET, SOCK_DGRAM, 0), room = 8 << 20;
    setsockopt(udp, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
    need(!bind(udp, (void *)&any, sizeof any) && !bind(tcp, (void *)&any, sizeof any), "bind");
    need(!listen(tcp, 128), "listen");

    char bytes[PAYLOAD];
    struct mmsghdr messages[BURST];
    fill(messages, &(struct iovec){bytes, sizeof bytes});
    struct pollfd ready[] = {{.fd = tcp, .events = POLLIN}, {.fd = udp, .events = POLLIN}};
    for (uint64_t count = 0; poll(ready, 2, -1) > 0;) {
        int got;
        while (ready[1].revents && (got = recvmmsg(udp, messages, BURST, MSG_DONTWAIT, NULL)) > 0)
            count += got;
        if (ready[0].revents)
            answer(accept(tcp, NULL, NULL), count);
    }
}

static int by_value(const void *one, const void *other)
{
    return (*(float *)one > *(float *)other) - (*(float *)one < *(float *)other);
}

static double round_trip(struct sockaddr_in to, double seconds)
{
    static float samples[MAX_SAMPLES];
    int fd = dial(SOCK_STREAM, to), count = 0;
    for (double start = now(), end = start + seconds; start < end && count < MAX_SAMPLES;) {
        exchange(fd);
        double finish = now();
        samples[count++] = finish - start;
        start = finish;
    }
    qsort(samples, count, sizeof *samples, by_value);
    return samples[count / 2] * 1e6;
}

static double connections(struct sockaddr_in to, double seconds)
{
    long count = 0;
    for (double end = now() + seconds; now() < end; count++) {
        int fd = dial(SOCK_STREAM, to);
        exchange(fd);
        close(fd);
    }
    return count / seconds;
}

static double datagrams(struct sockaddr_in to, double seconds)
{
    struct mmsghdr messages[BURST];
    fill(messages, &(struct iovec){(char[PAYLOAD]){0}, PAYLOAD});
    int fd = dial(SOCK_DGRAM, to);
    for (double end = now() + seconds; now() < end;)
        sendmmsg(fd, messages, BURST, MSG_DONTWAIT);
    usleep(50000);

    char request = COUNT_REQUEST;
    uint64_t count;
    fd = dial(SOCK_STREAM, to);
    need(write(fd, &request, 1) == 1 && read(fd, &count, sizeof count) == sizeof count, "count");
    return count / seconds;
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "serve")) {
        alarm(atoi(argv[3]));
        serve(atoi(argv[2]));
        return 0;
    }
    if (argc != 5) {
        fputs("usage: see the head of sockets.c\n", stderr);
        return 2;
    }
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(atoi(argv[3]))};
    need(inet_pton(AF_INET, argv[2], &to.sin_addr) == 1, "address");
    double (*measure)(struct sockaddr_in, double) = !strcmp(argv[1], "rr")    ? round_trip
                                                    : !strcmp(argv[1], "crr") ? connections
                                                                              : datagrams;
    printf("%f\n", measure(to, atof(argv[4])));
}
