/* routes.h - every path that the server answers. */
#pragma once

#include "base/json_write.h"
#include "server/api/failure.h"
#include "server/state.h"

#define LOADING_MODEL "Loading model" /* scripts look for these words */

/* A request that has no body, and is quick to answer. */
typedef struct query {
    server *server;
    served_model *served; /* NULL only for a route that needs none */
    exchange *exchange;
    fr_json_writer out;
    fr_error why;
    const char *content_type; /* if it is not the route's */
} query;

/* Writes the reply to `out`, or sets `why`. Returns the HTTP status. */
typedef int query_handler(query *q);

typedef struct job job;

/* Writes the reply to the job's `out`, or gives the job prompts and an API to generate for. */
typedef fr_status job_handler(job *j, fr_error *error);

typedef struct route {
    const char *methods; /* as an Allow header lists them */
    const char *paths;   /* separated by spaces; a final * matches anything */
    dialect dialect;
    query_handler *answer; /* it has one of these two */
    job_handler *prepare;
    void (*describe)(job *j); /* puts members that tell of the prompt, instead of answering it */
    bool needs_no_key;        /* and is answered while the only model loads */
    bool needs_no_model;      /* a job may still take one, with use_model */
    bool may_name_a_model;    /* a query that takes one only if it has ?model= */
    bool reads_disk;          /* a query that lists the models, and takes none */
    bool changes_models;      /* on disk, which takes a flag and is never for a web page */
    bool generates;           /* so its prompts must fit the context */
    bool needs_no_body;       /* though it is a job */
    bool takes_array;         /* as its body, instead of an object */
    const char *content_type; /* of a query's answer; NULL is JSON */
} route;

bool route_takes(const route *r, const char *method);

/* One of another method if the path has none of this one, or else NULL. */
const route *find_route(const char *path, const char *method);

/* query.c */
bool takes_a_model(const exchange *e);
bool needs_a_worker(const exchange *e);
void take_query(work_item *work); /* on one */
int run_query(query *q);
void send_answer(query *q, int status);

job_handler read_chat_completion, read_responses, read_messages; /* these make only a prompt */
job_handler serve_chat, serve_responses, serve_messages, serve_completions, serve_native;
job_handler serve_completions_render, serve_tokenize, serve_detokenize, serve_lora_scales;
job_handler serve_infill, serve_embeddings, serve_native_embeddings, serve_rerank;
job_handler serve_stored_response, serve_slot_action;
query_handler serve_health, serve_models, serve_model, serve_props, serve_slots;
query_handler serve_loras, serve_metrics;
job_handler serve_load, serve_unload, serve_model_events, serve_download, serve_removal;
job_handler serve_ollama_chat, serve_ollama_generate, serve_ollama_show;
job_handler serve_ollama_pull, serve_ollama_delete, serve_ollama_embed, serve_ollama_embeddings;
query_handler serve_ollama_tags, serve_ollama_ps, serve_ollama_version;
query_handler refuse_ollama_authoring, refuse_ollama_cloud;
