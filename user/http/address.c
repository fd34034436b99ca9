#include "http/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <strings.h>

#include "base/cleanup.h"
#include "base/text.h"

#define SCHEME "http://"

static int parse_host_and_port(const char *text, struct http_address *address)
{
    const char *colon = strrchr(text, ':');
    const char *host = colon ? text : "127.0.0.1";
    size_t length = colon ? (size_t)(colon - text) : strlen(host);
    bool bracketed = length > 2 && host[0] == '[' && host[length - 1] == ']';
    if (bracketed) {
        host++;
        length -= 2;
    }
    uint64_t port;
    if (text_parse_count(colon ? colon + 1 : text, &port) || port > UINT16_MAX ||
        length >= sizeof(address->host) || strcspn(host, bracketed ? "[] /" : "[] /:") < length)
        return -EINVAL;
    snprintf(address->host, sizeof(address->host), "%.*s", (int)length, host);
    snprintf(address->port, sizeof(address->port), "%u", (unsigned)(uint16_t)port);
    return 0;
}

int http_address_parse(const char *text, struct http_address *address)
{
    if (strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
        return parse_host_and_port(text, address);
    const char *start = text + strlen(SCHEME);
    size_t length = strcspn(start, "/");
    if (start[length] && start[length + 1])
        return -EINVAL;
    AUTO_FREE char *authority = strndup(start, length);
    return authority ? parse_host_and_port(authority, address) : -ENOMEM;
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static int listen_on(const struct addrinfo *candidate, struct http_bound *bound)
{
    AUTO_CLOSE int fd = socket(candidate->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    bool six = candidate->ai_family == AF_INET6;
    if (six)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    struct sockaddr_storage own;
    socklen_t size = sizeof(own);
    if (bind(fd, candidate->ai_addr, candidate->ai_addrlen) || listen(fd, SOMAXCONN) ||
        getsockname(fd, (struct sockaddr *)&own, &size))
        return -errno;
    char host[NI_MAXHOST];
    char port[8];
    if (getnameinfo((struct sockaddr *)&own, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return -EINVAL;
    snprintf(bound->text, sizeof(bound->text), six ? "[%s]:%s" : "%s:%s", host, port);
    bound->loopback = is_loopback(candidate->ai_addr);
    return TAKE_FD(fd);
}

static int listen_on_host(const char *host, const char *port, struct http_bound *bound,
                          struct error *error)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    int status = getaddrinfo(host, port, &hints, &found);
    if (status)
        return error_set(error, -EADDRNOTAVAIL, "cannot listen on %s: %s", host,
                         gai_strerror(status));
    int fd = -EADDRNOTAVAIL;
    /* If the port is taken on one of a name's addresses, clients would reach that other server. */
    for (const struct addrinfo *at = found; at && fd < 0 && fd != -EADDRINUSE; at = at->ai_next)
        fd = listen_on(at, bound);
    freeaddrinfo(found);
    if (fd < 0)
        error_format(error, "cannot listen on port %s of %s: %s; give --listen another address",
                     port, host, strerror(-fd));
    return fd;
}

int http_address_listen(const struct http_address *address, struct http_bound *bound,
                        struct error *error)
{
    if (address->host[0])
        return listen_on_host(address->host, address->port, bound, error);
    int fd = listen_on_host("::", address->port, bound, error);
    return fd == -EAFNOSUPPORT || fd == -EADDRNOTAVAIL
               ? listen_on_host("0.0.0.0", address->port, bound, error)
               : fd;
}
