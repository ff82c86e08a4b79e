/* job.h - a request in the one form that all the APIs share.
 *
 * A route's handler fills in prompts and settings. Each prompt has one or more choices, and a
 * choice's answer is a list of parts: text, reasoning and tool calls. An `api` only spells these.
 */
#pragma once

#include "server/api/fields.h"
#include "server/registry.h"
#include "server/routes.h"

enum {
    MAX_CHOICES = 256,
    MAX_TOP_LOGPROBS = 4000000,
    MAX_BIASES = 1 << 18,
    MAX_COUNTED_TOKENS = 1 << 20
};

typedef enum part_kind { PART_TEXT, PART_REASONING, PART_CALL } part_kind;

typedef struct tool tool;

typedef struct part {
    part_kind kind;
    fr_buffer text; /* of a call, its arguments or a custom tool's input */
    size_t first_token;
    size_t token_end;
    size_t call_index;
    const char *call_id;
    const char *name;
    const tool *tool; /* NULL for a chat completion's functions */
    size_t arguments_read;
    bool closed;
    bool cut; /* by a limit on the answer's length */
} part;

typedef struct prompt {
    const fr_token *ids;
    size_t count;
    fr_text text; /* empty unless it was given as one string */
} prompt;

typedef struct choice {
    size_t index;
    const prompt *prompt;
    uint64_t seed;
    fr_request *request; /* NULL until there is a slot for it */
    fr_result result;    /* a copy of the request's, which a worker may read during a step */
    fr_reply *reply;     /* NULL without a chat template: all is text */

    part *parts;
    size_t part_count;
    size_t part_capacity;

    /* How much has become parts */
    size_t text_read;
    size_t tokens_read;
    size_t content_read;
    size_t reasoning_read;
    size_t calls_read;
    size_t reasoning_tokens;

    size_t tokens_sent; /* an event speaks for the tokens from here to tokens_read */
    size_t characters_sent;
    size_t progress_sent;
    bool begun;
    bool ended;
} choice;

/* How a stream sets its events apart. */
typedef struct framing {
    const char *content_type;
    const char *before_name; /* NULL if events have no names */
    const char *before_data;
    const char *after_data;
    const char *comment; /* which clients skip; may be "" */
} framing;

/* Each appends to the job's `out`. A stream gets these in order, and any but `whole` may be NULL.
 */
typedef struct api {
    const framing *framing;
    const char *id_prefix;
    const char *object; /* what OpenAI's completions call a whole reply, and an event */
    const char *chunk_object;
    bool numbers_events;

    void (*progress)(job *j, const choice *c); /* while the prompt is read, if asked for */
    void (*begin)(job *j, const choice *c);
    void (*open)(job *j, const choice *c, const part *p);
    void (*grow)(job *j, const choice *c, const part *p, fr_json text);
    void (*close)(job *j, const choice *c, const part *p);
    void (*finish)(job *j, const choice *c);
    void (*end)(job *j);
    void (*fail)(job *j, const failure *f); /* NULL sends the dialect's error as an event */
    void (*whole)(job *j);                  /* all at once, instead of a stream */

    /* An event that says nothing new, for clients that leave a quiet stream. A stream that has one
     * begins before its prompt is read. `p` is the open part, or NULL before the first. */
    void (*keep_alive)(job *j, const choice *c, const part *p);

    void (*drop)(job *j); /* however it has ended, just before it is freed; writes nothing */
} api;

/* The tools that the server knows by another name or kind than the model does: see toolbox.h. */
typedef struct toolbox {
    tool *items;
    size_t count;
} toolbox;

/* What a client wants its reply to hold. */
typedef struct report_options {
    bool stream;
    bool include_usage;
    bool logprobs;
    bool echo;
    bool return_tokens;
    bool return_progress;
    bool return_drafters;
    bool timings_per_token;
} report_options;

/* What only llama-server's own /completion and /infill have. */
typedef struct llama_options {
    int32_t least_indent;
    float most_ms;
    const char **fields; /* the paths that a result is cut down to */
    size_t field_count;
    bool prompt_was_cut;
} llama_options;

/* As llama-server numbers them. Any other is the p of a p-norm. */
enum { NORM_NONE = -1, NORM_LARGEST = 0, NORM_EUCLIDEAN = 2 };

/* How far the engine thread has got with a job. Only generate.c touches it. */
typedef struct job_run {
    job *next;
    size_t number;
    size_t own_number; /* counts only its tenant's jobs, so a client may see it */
    size_t submitted;  /* of its choices */
    bool lent;         /* a worker is writing for it */
    bool held;         /* its requests sit out, for that worker or for a slow client */
    bool written;      /* to its end */
} job_run;

struct job {
    work_item work;
    server *server;
    exchange *exchange;
    served_model *served; /* which the body chooses; see use_model */
    double waited_ms;     /* for that to be loaded */
    bool waits;           /* for it yet, and will be prepared again */
    model_list looked_up;
    const fr_tokenizer *tokenizer;
    fr_arena arena;
    fr_arena parsed;       /* holds the body, */
    const fr_json *body;   /* which goes once the job is prepared, unless it is a chat */
    fr_json_builder tree;  /* adds to `parsed` */
    fr_json chat;          /* the body, as the library takes a chat request */
    size_t repeated_bytes; /* of the body, that each choice's ending may repeat */
    fr_status status;
    fr_error error;
    failure failure; /* a handler may set all but the message */
    fr_json_writer out;
    fr_buffer keep_alive; /* a new one, to be posted with `out` */

    /* A handler may leave one of these, instead of a reply or prompts. Each keeps the body. */
    fr_embedding *embedding;
    void (*write_embedding)(job *j); /* on a worker, once that has finished well */
    job_handler *errand;             /* long work, on a worker of its own and under no quota */
    bool watches;                    /* see watchers.h */

    /* What to generate */
    const api *api;
    prompt *prompts;
    size_t prompt_count;
    int32_t copies;        /* choices for each prompt */
    fr_settings *settings; /* that the body has, into which the options point */
    fr_request_options options;
    fr_chat_task *task;
    fr_grammar *grammar;
    toolbox tools;
    struct stored_response *stored; /* what the Responses API is to keep of it */
    size_t recalled_bytes;          /* that stored responses have added to its body */

    report_options wants;
    struct ollama_reply *ollama; /* what a reply of that API needs besides */
    llama_options llama;
    int32_t vector_norm;
    const char **warnings;
    size_t warning_count;

    char id[33];
    size_t created; /* Unix time */
    uint64_t random;

    choice *choices;
    size_t choice_count;
    bool streaming; /* the headers have gone, so a failure can only be an event */
    slot_use slot;
    job_run run;
};

/* Runs the exchange's handler. Then either the reply is posted or the job waits for the engine. */
void take_exchange(work_item *work);

/* The same in LANE_REQUESTS, whose last free worker leaves a slow one to LANE_HEAVY. */
void take_small_exchange(work_item *work);

/* Posts what a stream has written. */
void job_post(job *j);

/* Frees the job, and posts the rest of the reply or, if its status is not FR_OK, the error. */
void job_end(job *j);

/* For a handler's failure that is not a 400. */
fr_status fail_as(job *j, int status, fr_error *error, const char *message);

/* FR_OK unless the client has left or the server is stopping. */
fr_status check_wanted(job *j, fr_error *error);

/* Refuses a job whose lists of likeliest tokens have outgrown what one reply may hold. */
fr_status check_logprob_count(const job *j, fr_error *error);

/* Refuses a prompt that has at least this many tokens, if that is too many for the route. */
fr_status check_length(job *j, size_t count, fr_error *error);

/* ---- binding.c ---- */

/* Gives the job the model that it names. If that must be loaded first, this fails, and the job is
 * later prepared again from the start. Only a route that needs no model has to call it. */
fr_status use_model(job *j, fr_error *error);

/* Whether its keep_alive is 0. */
bool asks_to_unload(const job *j);

/* As soon as the model that it names is idle. The model of `serve -m` stays. */
fr_status unload_model(job *j, fr_error *error);

/* Loads nothing. The result lasts as long as the job. */
fr_status look_up_model(job *j, const model_status **found, fr_error *error);

/* From the body, or else from ?model=. `*name` is NULL if neither has one. */
fr_status read_model_name(job *j, const char **name, fr_error *error);
fr_status read_keep_alive(const job *j, claim_terms *terms, fr_error *error);

/* By ?autoload=, or else by the server's flag. */
bool may_load(const exchange *e);

/* For one of the registry's results, whose message is in `error`. */
fr_status fail_with_status(job *j, int status, fr_error *error);

/* ---- api/parts.c ---- */

/* Writes what a stream can say as soon as its request is accepted. */
void begin_stream(job *j);

/* Turns the choice's new tokens into parts, and for a stream into events. */
fr_status advance_choice(job *j, choice *c, fr_error *error);
