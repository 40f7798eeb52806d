// Connections, tagged messages, requests and remote access.
#include "harness.h"

#include <poll.h>

SCENARIO(messages_of_every_size_arrive) {
	const char *transports[] = {"all", "tcp"};
	for (int t = 0; t < 2; t++) {
		pair p = open_pair(transports[t]);
		for (size_t size = 0; size < 8 << 20; size = size * 31 + 1) {
			weft_buffer out = noise(1, size), in = noise(2, size);
			weft_request sent;
			weft_status status;
			out.memory = WEFT_MEMORY_DETECT;
			OK(weft_send(p.end[0], 0xf00d, out, WITH(.request = &sent)));
			OK(weft_recv(size % 2 ? p.end[1] : p.worker[1], 0xd, 0xf, in, &status, WITH(.timeout = 100)));
			OK(finish(sent, NULL));
			REQUIRE(status.tag == 0xf00d && status.size == size && status.handle == p.end[1] && is_noise(in, 1));
			free(out.data);
			free(in.data);
		}
		close_pair(p);
	}
}

SCENARIO(a_listener_admits_those_with_its_token) {
	weft_worker server, client, stranger;
	weft_listener listener;
	weft_endpoint dialed;
	weft_request accepted;
	weft_status status;
	char address[WEFT_TEXT_SIZE], peer[WEFT_TEXT_SIZE], message[3] = "hi", got[2];
	weft_config config = {.token = "a token that both sides know"};
	OK(weft_worker_create(&config, &server));
	OK(weft_worker_create(&config, &client));
	OK(weft_worker_create(&(weft_config){.token = "a token that only one side knows"}, &stranger));
	OK(weft_listen(server, "127.0.0.1:0", &listener));
	OK(weft_listener_address(listener, address, sizeof address));
	FAILS(weft_accept(listener, &dialed, WITH(.timeout = 0.001)), WEFT_ERR_TIMEOUT, "accept");
	FAILS(weft_dial(stranger, address, &dialed, NULL), WEFT_ERR_AUTH, "dial");
	OK(weft_accept(listener, NULL, WITH(.request = &accepted)));
	OK(weft_dial(client, address, &dialed, NULL));
	OK(finish(accepted, &status));
	weft_endpoint end = status.handle;

	OK(weft_send(dialed, 1, HOST(message), NULL));
	OK(weft_close(dialed, NULL));
	FAILS(weft_recv(end, 1, WEFT_EXACT, HOST(got), &status, NULL), WEFT_ERR_TRUNCATED, "truncated");
	REQUIRE(status.size == 3 && got[1] == 'i');
	OK(weft_endpoint_peer(end, peer, sizeof peer));
	FAILS(weft_recv(end, 1, WEFT_EXACT, HOST(got), NULL, NULL), WEFT_ERR_CLOSED, peer);
	REQUIRE(strcmp(weft_last_error()->peer, peer) == 0);
	close_pair((pair){.worker = {server, client}});
	OK(weft_close(stranger, NULL));
}

SCENARIO(the_handles_of_departed_senders_are_bounded) {
	weft_worker server, client;
	weft_listener listener;
	weft_endpoint end, accepted, first = 0;
	weft_status status;
	char address[WEFT_TEXT_SIZE], peer[WEFT_TEXT_SIZE];
	OK(weft_worker_create(NULL, &server));
	OK(weft_worker_create(NULL, &client));

	// This handle comes from a receive first, but the program also accepts it, so it must stay valid.
	OK(weft_listen(server, "127.0.0.1:0", &listener));
	OK(weft_listener_address(listener, address, sizeof address));
	OK(weft_dial(client, address, &end, NULL));
	OK(weft_send(end, 1, weft_host(NULL, 0), NULL));
	OK(weft_recv(server, 1, WEFT_EXACT, weft_host(NULL, 0), &status, NULL));
	OK(weft_accept(listener, &accepted, NULL));
	REQUIRE(accepted == status.handle);
	OK(weft_close(end, NULL));

	OK(weft_worker_address(server, address, sizeof address));
	int departed = 0;
	for (; first == 0 || weft_endpoint_peer(first, peer, sizeof peer) == WEFT_OK; departed++) {
		REQUIRE(departed < 200);
		OK(weft_connect(client, address, &end, NULL));
		OK(weft_send(end, 1, weft_host(NULL, 0), NULL));
		OK(weft_recv(server, 1, WEFT_EXACT, weft_host(NULL, 0), &status, NULL));
		OK(weft_close(end, NULL));
		FAILS(weft_recv(status.handle, 1, WEFT_EXACT, weft_host(NULL, 0), NULL, NULL), WEFT_ERR_CLOSED, "by the peer");
		first = first ?: status.handle;
	}
	REQUIRE(departed >= 128); // the accepted endpoint may count as one of the later ones
	OK(weft_close(accepted, NULL));
	close_pair((pair){.worker = {server, client}});
}

static void *set_flag_soon(void *flag) {
	usleep(30000);
	*(volatile sig_atomic_t *)flag = 1;
	return NULL;
}

SCENARIO(timeouts_and_cancelling_lose_no_message) {
	pair p = open_pair(NULL);
	int in = 0, out = 42;
	weft_request request;
	FAILS(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.timeout = 0.01)), WEFT_ERR_TIMEOUT, "receive, peer");
	FAILS(weft_send(p.end[0], 9, HOST(out), WITH(.timeout = 0.01, .flags = WEFT_SYNC)), WEFT_ERR_TIMEOUT, "send, peer");
	OK(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.timeout = 0.01, .request = &request)));
	FAILS(finish(request, NULL), WEFT_ERR_TIMEOUT, "receive, peer");
	OK(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.request = &request)));
	OK(weft_request_cancel(request));
	FAILS(finish(request, NULL), WEFT_ERR_CANCELED, "receive, peer");
	OK(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.request = &request)));
	OK(weft_request_expire(request));
	FAILS(finish(request, NULL), WEFT_ERR_TIMEOUT, "receive, peer");

	sig_atomic_t flag = 0;
	pthread_t setter;
	pthread_create(&setter, NULL, set_flag_soon, &flag);
	FAILS(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.cancel = &flag)), WEFT_ERR_CANCELED, "receive, peer");
	pthread_join(setter, NULL);

	OK(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.request = &request)));
	REQUIRE(weft_request_test(request, NULL) == WEFT_PENDING && weft_request_wait(request, 0.01, NULL) == WEFT_PENDING);
	OK(weft_send(p.end[0], 1, HOST(out), NULL));
	OK(weft_request_wait(request, 0, NULL));
	OK(weft_request_test(request, NULL));
	OK(weft_request_free(request));
	REQUIRE(in == 42);

	weft_status status;
	OK(weft_recv(p.end[1], 1, WEFT_EXACT, HOST(in), NULL, WITH(.request = &request, .wait_first = 0.001, .timeout = 0.01)));
	FAILS(finish(request, NULL), WEFT_ERR_TIMEOUT, "receive, peer");
	OK(weft_send(p.end[0], 2, HOST(out), NULL));
	OK(weft_recv(p.end[1], 0, 0, HOST(in), &status, WITH(.request = &request, .wait_first = 100)));
	REQUIRE(request == 0);
	close_pair(p);
}

SCENARIO(a_close_that_times_out_drops_what_was_sent) {
	setenv("WEFT_LINGER", "1h", 1);
	for (int of_worker = 0; of_worker < 2; of_worker++) {
		pair p = open_pair(NULL);
		int value = 0;
		weft_request sent;
		OK(weft_send(p.end[0], 1, HOST(value), WITH(.request = &sent, .flags = WEFT_SYNC)));
		REQUIRE(weft_close(of_worker ? p.worker[0] : p.end[0], WITH(.timeout = 0.01)) == WEFT_ERR_TIMEOUT);
		FAILS(finish(sent, NULL), WEFT_ERR_CLOSED, "send");
		FAILS(weft_recv(p.end[1], 2, WEFT_EXACT, HOST(value), NULL, NULL), WEFT_ERR_PEER_LOST, "peer");
	}
}

static void *wait_for(void *request) {
	weft_status status;
	OK(weft_request_wait(*(weft_request *)request, 0, &status));
	REQUIRE(status.tag == 7);
	return NULL;
}

SCENARIO(several_threads_wait_for_one_request) {
	pair p = open_pair(NULL);
	for (int round = 0; round < 50; round++) {
		weft_request request;
		pthread_t waiters[3];
		OK(weft_recv(p.end[1], 0, 0, weft_host(NULL, 0), NULL, WITH(.request = &request)));
		for (int i = 0; i < 3; i++)
			pthread_create(&waiters[i], NULL, wait_for, &request);
		OK(weft_send(p.end[0], 7, weft_host((void *)1, 0), NULL));
		for (int i = 0; i < 3; i++)
			pthread_join(waiters[i], NULL);
		OK(weft_request_free(request));
	}
	close_pair(p);
}

static bool is_readable(int fd, int milliseconds) { return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1; }

SCENARIO(a_descriptor_reports_completions) {
	pair p = open_pair(NULL);
	weft_queue queue;
	weft_request requests[3], next;
	int fd, in[3] = {0};
	OK(weft_queue_create(&queue, &fd));
	for (int i = 0; i < 3; i++) {
		OK(weft_recv(p.end[1], i, WEFT_EXACT, HOST(in[i]), NULL, WITH(.request = &requests[i])));
		OK(weft_queue_watch(queue, requests[i]));
	}
	for (int i = 2; i > 0; i--) {
		REQUIRE(!is_readable(fd, 0) && weft_queue_next(queue, &next) == WEFT_PENDING);
		OK(weft_send(p.end[0], i, HOST(i), NULL));
		while (!is_readable(fd, -1))
			continue; // interrupted by a signal
		OK(weft_queue_next(queue, &next));
		REQUIRE(next == requests[i] && weft_request_test(next, NULL) == WEFT_OK && in[i] == i);
	}
	OK(weft_queue_close(queue));
	close_pair(p);
	FAILS(finish(requests[0], NULL), WEFT_ERR_CLOSED, "receive");
}

SCENARIO(regions_take_puts_gets_and_batches) {
	enum { PAGE = 4096, PAGES = 8 };
	pair p = open_pair(NULL);
	weft_buffer memory, out = noise(1, PAGES * PAGE), in = noise(2, PAGES * PAGE);
	weft_region region;
	weft_remote remote;
	weft_request request;
	char key[WEFT_TEXT_SIZE];
	size_t size;
	OK(weft_alloc(WEFT_MEMORY_HOST, 0, PAGES * PAGE, &memory));
	OK(weft_expose(p.worker[1], memory, WEFT_READ | WEFT_WRITE, &region));
	OK(weft_region_key(region, key, sizeof key));
	OK(weft_attach(p.end[0], key, &remote, NULL));
	OK(weft_remote_size(remote, &size));
	REQUIRE(size == PAGES * PAGE);

	OK(weft_put(remote, 0, out, NULL));
	OK(weft_flush(remote, NULL));
	OK(weft_get(remote, 0, in, WITH(.request = &request)));
	OK(finish(request, NULL));
	REQUIRE(is_noise(memory, 1) && is_noise(in, 1));

	weft_piece reversed[PAGES];
	for (int i = 0; i < PAGES; i++)
		reversed[i] = (weft_piece){(PAGES - 1 - i) * PAGE, weft_host((char *)out.data + i * PAGE, PAGE)};
	OK(weft_put_batch(remote, reversed, PAGES, WITH(.flags = WEFT_NOTIFY, .notify_tag = 5)));
	OK(weft_recv(p.end[1], 5, WEFT_EXACT, weft_host(NULL, 0), NULL, NULL));
	REQUIRE(memcmp((char *)memory.data + (PAGES - 1) * PAGE, out.data, PAGE) == 0);
	memset(out.data, 0, out.size);
	OK(weft_get_batch(remote, reversed, PAGES, NULL));
	REQUIRE(is_noise(out, 1));

	FAILS(weft_put(remote, 1, out, NULL), WEFT_ERR_ACCESS, "put");
	FAILS(weft_get(remote, SIZE_MAX, in, NULL), WEFT_ERR_ACCESS, "get");
	FAILS(weft_put_batch(remote, NULL, 1, NULL), WEFT_ERR_ARGUMENT, "array");
	OK(weft_close(region, NULL));
	FAILS(weft_get(remote, 0, in, NULL), WEFT_ERR_CLOSED, "get");
	OK(weft_close(remote, NULL));
	close_pair(p);
	OK(weft_free(memory.data));
	FAILS(weft_free(memory.data), WEFT_ERR_ARGUMENT, "has been freed");
	free(out.data);
	free(in.data);
}
