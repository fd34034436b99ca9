/*
 * The answering side of docs/control-protocol.md: takes connections, reads each one's request and
 * sends its reply. Nothing here blocks, so no client can hold up another. One thread at a time.
 */
#pragma once

#include <sys/types.h>

#include "control/protocol.h"

struct server;
struct connection;

/* Both descriptors are borrowed. The epoll one becomes ready whenever there is work. */
int server_create(int listener, int poller, struct server **result);
/* Gives the replies that are still on their way a moment to leave. */
void server_destroy(struct server *server);

/* Returns when to call it again. */
uint64_t server_service(struct server *server);
/* A connection whose request has come, in our version; or NULL. It lasts until it is answered. */
struct connection *server_next(struct server *server);

json_t *connection_request(const struct connection *connection);
/* The client's PID; 0 if the client is outside our PID namespace. */
pid_t connection_peer(const struct connection *connection);
/* Takes over the reply. */
void connection_answer(struct connection *connection, json_t *reply);
/* Answers with plain success, and gives up the socket, which does not block; or an error. */
int connection_hand_over(struct connection *connection);
