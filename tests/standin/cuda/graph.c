/* Graphs, as lists of calls to make again. Only products can be recorded. */
#include <stdlib.h>
#include <string.h>

#include "cuda.h"

#define MAX_NODES 64

struct graph {
    size_t count;
    struct {
        int (*call)(const void *arguments, struct stream *stream);
        void *arguments;
    } nodes[MAX_NODES];
};

int cuStreamBeginCapture_v2(struct stream *stream, int mode) {
    ENTER();
    TRY(standin_resolve(&stream));
    stream->recording = calloc(1, sizeof *stream->recording);
    return SUCCESS;
}

int standin_record(struct graph *graph, int (*call)(const void *, struct stream *), const void *arguments,
                   size_t size) {
    if (graph->count == MAX_NODES) standin_die("a graph of more than %d nodes is not modelled", MAX_NODES);
    graph->nodes[graph->count].call = call;
    graph->nodes[graph->count++].arguments = memcpy(malloc(size), arguments, size);
    return SUCCESS;
}

int cuStreamEndCapture(struct stream *stream, struct graph **graph) {
    ENTER();
    TRY(standin_resolve(&stream));
    *graph = stream->recording;
    stream->recording = NULL;
    return *graph ? SUCCESS : INVALID_VALUE;
}

int cuGraphInstantiateWithFlags(struct graph **runnable, struct graph *graph, unsigned long long flags) {
    ENTER();
    *runnable = graph;
    return SUCCESS;
}

int cuGraphLaunch(struct graph *graph, struct stream *stream) {
    ENTER();
    for (size_t i = 0; i < graph->count; i++)
        if (graph->nodes[i].call(graph->nodes[i].arguments, stream)) return LAUNCH_FAILED;
    return SUCCESS;
}
