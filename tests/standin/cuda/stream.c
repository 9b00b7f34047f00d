/* Streams, events, and the simulated clock that times them. A busy host changes no measured rate. */
#include <math.h>
#include <stdlib.h>

#include "cuda.h"

#define DISABLE_TIMING 2
/* Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD. */
#define LAST_DEFAULT_STREAM 2

struct event {
    struct context *context;
    bool timed, recorded;
    struct moment moment;
};

/* The latest simulated moment that the host has waited for. Nothing that it queues can start earlier. */
static double host_reached;
/* How far the machine's clock is ahead of the simulated one, which stands still while the device is idle. */
static double lag;

static struct moment later(struct moment one, struct moment other) {
    return (struct moment){fmax(one.simulated, other.simulated), fmax(one.real, other.real)};
}

int standin_resolve(struct stream **stream) {
    if ((uintptr_t)*stream <= LAST_DEFAULT_STREAM) *stream = &standin_context()->default_stream;
    return (*stream)->context == standin_context() ? SUCCESS : INVALID_HANDLE;
}

void standin_queue(struct stream *stream, enum engine engine, double seconds) {
    struct context *context = stream->context;
    double start = fmax(fmax(stream->end.simulated, context->engine_free[engine]), host_reached);
    double end = context->engine_free[engine] = start + seconds;
    /* The host has just done the work, and that time counts towards it. */
    lag = fmax(lag, standin_now() - end);
    stream->end = (struct moment){end, end + lag};
    context->end = later(context->end, stream->end);
    standin_busy_until(context->gpu, context->end.real);
}

void wait_until(struct moment moment) {
    standin_sleep(moment.real - standin_now());
    LOCKED();
    host_reached = fmax(host_reached, moment.simulated);
}

static int query(struct moment moment) {
    if (moment.real > standin_now()) return NOT_READY;
    wait_until(moment);
    return SUCCESS;
}

static int create_stream(struct stream **stream) {
    *stream = calloc(1, sizeof **stream);
    (*stream)->context = standin_context();
    return SUCCESS;
}

int cuStreamCreate(struct stream **stream, unsigned flags) {
    ENTER();
    return create_stream(stream);
}

int cuStreamCreateWithPriority(struct stream **stream, unsigned flags, int priority) {
    ENTER();
    return create_stream(stream);
}

int cuStreamSynchronize(struct stream *stream) {
    ENTER();
    TRY(standin_resolve(&stream));
    wait_until(stream->end);
    return SUCCESS;
}

int cuStreamQuery(struct stream *stream) {
    ENTER();
    TRY(standin_resolve(&stream));
    return query(stream->end);
}

int cuStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags) {
    ENTER();
    TRY(standin_resolve(&stream));
    LOCKED();
    stream->end = later(stream->end, event->moment);
    return SUCCESS;
}

int cuEventCreate(struct event **event, unsigned flags) {
    ENTER();
    *event = calloc(1, sizeof **event);
    **event = (struct event){standin_context(), .timed = !(flags & DISABLE_TIMING)};
    return SUCCESS;
}

int cuEventRecord(struct event *event, struct stream *stream) {
    ENTER();
    TRY(standin_resolve(&stream));
    if (event->context != stream->context) return INVALID_HANDLE;
    LOCKED();
    event->moment = later(stream->end, (struct moment){host_reached, 0});
    event->recorded = true;
    return SUCCESS;
}

int cuEventSynchronize(struct event *event) {
    ENTER();
    wait_until(event->moment);
    return SUCCESS;
}

int cuEventQuery(struct event *event) {
    ENTER();
    return query(event->moment);
}

int cuEventElapsedTime(float *milliseconds, struct event *start, struct event *end) {
    ENTER();
    if (!start->recorded || !end->recorded || !start->timed || !end->timed || start->context != end->context)
        return INVALID_HANDLE;
    if (later(start->moment, end->moment).real > standin_now()) return NOT_READY;
    *milliseconds = (float)(1e3 * (end->moment.simulated - start->moment.simulated));
    return SUCCESS;
}
