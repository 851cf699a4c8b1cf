// The socket calls that Node lacks. Every protocol, and every layout of an address, is in TypeScript.
// Each call returns what the system call does, or a negative errno. No call blocks.
#define _GNU_SOURCE
#define NAPI_VERSION 8
#include <errno.h>
#include <node_api.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

#define MAX_ARGUMENTS 4

// An argument, read in each way that fits its type. The other fields are zero.
typedef struct {
  napi_value value;
  int32_t number;
  void *bytes;
  size_t size;
  void *pointer;
} Argument;

static void read_arguments(napi_env env, napi_callback_info info, Argument *arguments) {
  size_t count = MAX_ARGUMENTS;
  napi_value values[MAX_ARGUMENTS];
  napi_get_cb_info(env, info, &count, values, NULL, NULL);
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    Argument *it = &arguments[i];
    bool is_buffer = false;
    *it = (Argument){.value = values[i]};
    napi_get_value_int32(env, it->value, &it->number);
    napi_get_value_external(env, it->value, &it->pointer);
    napi_is_buffer(env, it->value, &is_buffer);
    if (is_buffer) napi_get_buffer_info(env, it->value, &it->bytes, &it->size);
  }
}

static napi_value result_of(napi_env env, long result) {
  napi_value value;
  napi_create_int32(env, result < 0 ? -errno : result, &value);
  return value;
}

// Defines a function for JavaScript whose arguments are a[0], a[1] and so on.
#define CALL(name, expression)                                     \
  static napi_value name(napi_env env, napi_callback_info info) {  \
    Argument a[MAX_ARGUMENTS];                                     \
    read_arguments(env, info, a);                                  \
    return result_of(env, expression);                             \
  }

typedef struct {
  int family, type, protocol, netns, fd, error;
} Opening;

static void *open_there(void *data) {
  Opening *it = data;
  if (it->netns < 0 || setns(it->netns, CLONE_NEWNET) == 0)
    it->fd = socket(it->family, it->type | SOCK_NONBLOCK | SOCK_CLOEXEC, it->protocol);
  it->error = errno;
  return NULL;
}

// A socket stays in the namespace where it was made. The thread that went there ends, so none has to come back.
static int open_socket(Opening it) {
  pthread_t thread;
  if (it.netns < 0) {
    open_there(&it);
  } else {
    if ((errno = pthread_create(&thread, NULL, open_there, &it))) return -1;
    pthread_join(thread, NULL);
  }
  errno = it.error;
  return it.fd;
}

CALL(js_open, open_socket((Opening){a[0].number, a[1].number, a[2].number, a[3].number, -1, 0}))
CALL(js_bind, bind(a[0].number, a[1].bytes, a[1].size))
CALL(js_connect, connect(a[0].number, a[1].bytes, a[1].size))
CALL(js_name, getsockname(a[0].number, a[1].bytes, &(socklen_t){a[1].size}))
CALL(js_set_option, setsockopt(a[0].number, a[1].number, a[2].number, a[3].bytes, a[3].size))
CALL(js_get_option, getsockopt(a[0].number, a[1].number, a[2].number, a[3].bytes, &(socklen_t){a[3].size}))
CALL(js_send, sendto(a[0].number, a[1].bytes, a[1].size, MSG_NOSIGNAL, a[2].bytes, a[2].size))
CALL(js_receive, recvfrom(a[0].number, a[1].bytes, a[1].size, 0, a[2].bytes, &(socklen_t){a[2].size}))

typedef struct {
  uv_poll_t poll;
  int fd;
  napi_env env;
  napi_ref callback;
  napi_async_context context;
} Watcher;

static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)status, (void)events;
  Watcher *it = (Watcher *)poll;
  napi_handle_scope scope;
  napi_value global, callback;
  uv_poll_stop(poll);
  napi_open_handle_scope(it->env, &scope);
  napi_get_global(it->env, &global);
  napi_get_reference_value(it->env, it->callback, &callback);
  napi_make_callback(it->env, it->context, global, callback, 0, NULL, NULL);
  napi_close_handle_scope(it->env, scope);
}

// watch(fd, callback) hands the descriptor to a watcher. If that fails, the descriptor is closed.
static napi_value js_watch(napi_env env, napi_callback_info info) {
  Argument a[MAX_ARGUMENTS];
  uv_loop_t *loop;
  napi_value name, watcher;
  read_arguments(env, info, a);
  napi_get_uv_event_loop(env, &loop);
  Watcher *it = malloc(sizeof *it);
  int error = it ? -uv_poll_init(loop, &it->poll, a[0].number) : ENOMEM;
  if (error) {
    free(it);
    close(a[0].number);
    errno = error;
    return result_of(env, -1);
  }
  it->fd = a[0].number;
  it->env = env;
  napi_create_reference(env, a[1].value, 1, &it->callback);
  napi_create_string_utf8(env, "nodenet:socket", NAPI_AUTO_LENGTH, &name);
  napi_async_init(env, NULL, name, &it->context);
  napi_create_external(env, it, NULL, NULL, &watcher);
  return watcher;
}

// The callback is called once, when the socket is ready or has an error.
static int arm(Watcher *it, int events) {
  errno = -uv_poll_start(&it->poll, events, on_ready);
  return errno ? -1 : 0;
}

static void on_closed(uv_handle_t *handle) {
  Watcher *it = (Watcher *)handle;
  napi_delete_reference(it->env, it->callback);
  napi_async_destroy(it->env, it->context);
  free(it);
}

static int close_watched(Watcher *it) {
  uv_close((uv_handle_t *)&it->poll, on_closed);
  return close(it->fd);
}

CALL(js_arm, arm(a[0].pointer, a[1].number))
CALL(js_close, close_watched(a[0].pointer))

NAPI_MODULE_INIT() {
  const napi_property_descriptor calls[] = {
      {.utf8name = "open", .method = js_open},
      {.utf8name = "bind", .method = js_bind},
      {.utf8name = "connect", .method = js_connect},
      {.utf8name = "name", .method = js_name},
      {.utf8name = "setOption", .method = js_set_option},
      {.utf8name = "getOption", .method = js_get_option},
      {.utf8name = "send", .method = js_send},
      {.utf8name = "receive", .method = js_receive},
      {.utf8name = "watch", .method = js_watch},
      {.utf8name = "arm", .method = js_arm},
      {.utf8name = "close", .method = js_close},
  };
  napi_define_properties(env, exports, sizeof calls / sizeof *calls, calls);
  return exports;
}
