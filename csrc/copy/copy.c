#include "copy/copy.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "copy/collector.h"
#include "copy/expand.h"
#include "copy/modes.h"
#include "copy/receiver.h"
#include "copy/sender.h"
#include "copy/sudo.h"

typedef enum { SEND, MEASURE, RECEIVE, COLLECT, ACTIONS } copy_action;
static char *const ACTION_NAMES[] = {"send", "measure", "receive", "collect"};

typedef struct {
    copy_action action;
    bool is_literal, expands_globs, uses_sudo;
    char *mode;
    mode_policy policy;
    char **paths;
    int count;
} copy_request;

static bool parse_options(copy_request *request, int argc, char **argv) {
    static const struct option OPTIONS[] = {
        {"literal", no_argument, NULL, 'l'},    {"glob", no_argument, NULL, 'g'},
        {"mode", required_argument, NULL, 'm'}, {"keep-owner", no_argument, NULL, 'o'},
        {"sudo", no_argument, NULL, 's'},       {0},
    };
    for (int option; (option = getopt_long(argc, argv, "+", OPTIONS, NULL)) != -1;) {
        if (option == '?') return false;
        if (option == 'm') request->mode = optarg;
        request->is_literal |= option == 'l';
        request->expands_globs |= option == 'g';
        request->policy.keeps_owner |= option == 'o';
        request->uses_sudo |= option == 's';
    }
    request->paths = argv + optind;
    request->count = argc - optind;
    return !request->mode || mode_policy_parse(&request->policy, request->mode);
}

static bool parse(copy_request *request, int argc, char **argv) {
    if (argc < 2) return false;
    while (request->action < ACTIONS && strcmp(argv[1], ACTION_NAMES[request->action]) != 0)
        request->action++;
    if (request->action == ACTIONS || !parse_options(request, argc - 1, argv + 1)) return false;
    return request->action == RECEIVE ? request->count == 1 : request->count > 0;
}

/* The paths are expanded by now, since sudo drops the variables that this takes. */
static int repeat_as_root(const copy_request *request) {
    enum { MOST_OTHER_WORDS = 9 };
    char **words = allocated(calloc((size_t)request->count + MOST_OTHER_WORDS, sizeof *words));
    char **next = words;
    *next++ = "copy";
    *next++ = ACTION_NAMES[request->action];
    *next++ = "--literal";
    *next++ = "--keep-owner";
    if (request->expands_globs) *next++ = "--glob";
    if (request->mode) {
        *next++ = "--mode";
        *next++ = request->mode;
    }
    *next++ = "--";
    memcpy(next, request->paths, (size_t)request->count * sizeof *words);
    int status = run_through_sudo(words, request->action == RECEIVE ? STDIN_FILENO : STDOUT_FILENO);
    free(words);
    return status;
}

static int perform(const copy_request *request) {
    if (request->uses_sudo) return repeat_as_root(request);
    if (request->action == COLLECT) return collect_stdin(request->paths, &request->policy);
    if (request->action == RECEIVE) return receive_stdin(request->paths[0], &request->policy);
    send_options options = {request->expands_globs, request->action == MEASURE};
    return send_sources(request->paths, request->count, options);
}

static int expand_and_perform(copy_request request) {
    char **paths = allocated(calloc((size_t)request.count + 1, sizeof *paths));
    int done = 0;
    while (done < request.count &&
           (paths[done] = expand_path(request.paths[done], &(copy_reporter){""})))
        done++;
    request.paths = paths;
    int status = done == request.count ? perform(&request) : 1;
    while (done) free(paths[--done]);
    free(paths);
    return status;
}

int copy_main(int argc, char **argv) {
    copy_request request = {0};
    if (!parse(&request, argc, argv)) {
        (void)fputs("usage: tm-sister copy send|measure|collect SRC... | receive DEST\n", stderr);
        return 2;
    }
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
    /* Both then fail a write, which is reported and cleaned up after. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    return request.is_literal ? perform(&request) : expand_and_perform(request);
}
